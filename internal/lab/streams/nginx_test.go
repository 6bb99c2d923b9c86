//go:build integration

package streams

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/lab/nginx"
)

func TestCreditsThroughNginx(t *testing.T) {
	testCreditsThrough(t, func(t *testing.T, backends []string) string {
		address, stop, err := nginx.Start(t.Context(), backends)
		require.NoError(t, err)
		t.Cleanup(stop)
		return address
	})
}
