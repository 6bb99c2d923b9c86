//go:build integration

package overload

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	ServeChild()
	os.Exit(m.Run())
}

// The figures depend on the machine, so this asks only that the rig works.
func TestEveryContenderServesACalmLoad(t *testing.T) {
	lab := Lab{Store: Store(t.TempDir()), CapacityAge: time.Hour, MaxRate: 20000}
	for _, name := range names(contenders()) {
		r, err := lab.Run(t.Context(), Cell{"pool", name, Scenario{Name: "calm", Loads: []float64{0.3}, During: 500 * ms}})
		require.NoError(t, err)
		assert.Positive(t, r.During.Served, name)
		assert.Positive(t, r.During.Seen, name)
		assert.Zero(t, r.During.Failed, name)
	}
}
