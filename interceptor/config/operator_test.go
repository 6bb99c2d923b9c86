package config_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/interceptor/config"
	"github.com/spillway/spillway/interceptor/dashboard"
	"github.com/spillway/spillway/interceptor/metrics"
)

// onThePage returns the reload error that the page gets for each side.
func (w *watched) onThePage(t *testing.T) (reasons []string) {
	t.Helper()
	page, err := dashboard.New(dashboard.Options{Client: w.client, Server: w.server})
	require.NoError(t, err)
	defer page.Close()
	reply := httptest.NewRecorder()
	page.ServeHTTP(reply, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/?format=json", http.NoBody))
	var data struct {
		Sides []struct {
			ReloadError string `json:"reloadError"`
		} `json:"sides"`
	}
	require.NoError(t, json.Unmarshal(reply.Body.Bytes(), &data))
	for _, side := range data.Sides {
		reasons = append(reasons, side.ReloadError)
	}
	return reasons
}

// inTheMetrics returns config.stale for each side.
func (w *watched) inTheMetrics(t *testing.T) (stale []int64) {
	t.Helper()
	reader := sdkmetric.NewManualReader()
	stop, err := metrics.Register(metrics.Options{
		Client: w.client, Server: w.server, MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)),
	})
	require.NoError(t, err)
	var data metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &data))
	require.NoError(t, stop())
	for _, m := range data.ScopeMetrics[0].Metrics {
		if strings.HasSuffix(m.Name, ".config.stale") {
			stale = append(stale, m.Data.(metricdata.Sum[int64]).DataPoints[0].Value)
		}
	}
	return stale
}

func TestAFailedReloadShowsUntilTheFileIsMended(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "spillway.yaml")
		save(t, path, withTimeout(1))
		w := watch(t, path, interceptor.ClientConfig{})
		wantWell := func() {
			assert.Equal(t, []string{"", ""}, w.onThePage(t))
			assert.Equal(t, []int64{0, 0}, w.inTheMetrics(t))
		}
		spoil := func() {
			save(t, path, withTimeout(-1))
			failures := w.settle()
			require.Len(t, failures, 1)
			require.ErrorContains(t, failures[0], "spillway.yaml:3")
			assert.Equal(t, []string{failures[0].Error(), failures[0].Error()}, w.onThePage(t))
			assert.Equal(t, []int64{1, 1}, w.inTheMetrics(t))
		}
		wantWell()

		spoil()
		save(t, path, withTimeout(1))
		require.Equal(t, appliedOnce, w.settle())
		wantWell()

		spoil()
		w.stop()
		save(t, path, withTimeout(2))
		require.NoError(t, config.Watch(t.Context(), path, config.Options{Client: w.client, Server: w.server}))
		wantWell()
	})
}
