package breaker_test

import (
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/breaker"
)

type entry struct {
	*breaker.Breaker
	key string
}

func newRegistry(tb testing.TB, limit int) *breaker.Registry[*entry] {
	r, err := breaker.NewRegistry(limit, func(target, name string) *entry {
		b, err := breaker.New(breaker.Config{})
		assert.NoError(tb, err)
		return &entry{b, target + " " + name}
	})
	require.NoError(tb, err)
	return r
}

func keys(r *breaker.Registry[*entry]) (keys []string) {
	for e := range r.All() {
		keys = append(keys, e.key)
	}
	return keys
}

func TestRegistryMakesOneEntryForAKey(t *testing.T) {
	r := newRegistry(t, 0)
	got := make([][]*entry, 4)
	var wg sync.WaitGroup
	for i := range got {
		wg.Go(func() {
			for n := range 1000 {
				got[i] = append(got[i], r.Get(strconv.Itoa(n%10), strconv.Itoa(n/10)))
			}
		})
	}
	wg.Wait()
	for _, entries := range got {
		assert.True(t, slices.Equal(got[0], entries))
	}
	assert.Len(t, keys(r), 1000)
	assert.Zero(t, testing.AllocsPerRun(100, func() { r.Get("3", "42") }))
}

func TestRegistryIsBounded(t *testing.T) {
	r := newRegistry(t, 2)
	for n := range 100_000 {
		r.Get("a", strconv.Itoa(n))
	}
	for n := range 100_000 {
		r.Get(strconv.Itoa(n), "m")
	}
	assert.ElementsMatch(t, []string{"a 0", "a 1", "a (other)", "0 (other)", "(other) (other)"}, keys(r))
	assert.Equal(t, "a 1", r.Get("a", "1").key)
	assert.Equal(t, "a (other)", r.Get("a", "new").key)
}

func TestRegistryEvictsOnlyIdleClosedBreakers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRegistry(t, 4)
		r.Get("a", "idle")
		r.Get("a", "forced").ForceClosed(time.Time{})
		open := r.Get("a", "open")
		(&rig{Breaker: open.Breaker, t: t}).trip()
		open.Listen(func(breaker.Change) { keys(r) }) // runs when eviction looks at the breaker
		rare := r.Get("a", "rare")

		for range 15 {
			time.Sleep(time.Minute)
			require.Same(t, rare, r.Get("a", "rare"))
			r.Get("a", "new")
		}
		assert.ElementsMatch(t, []string{"a forced", "a open", "a rare", "a new", "a (other)"}, keys(r))
	})
}

func TestRegistryLetsGoOfTargetsThatDiedLongAgo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRegistry(t, 1)
		(&rig{Breaker: r.Get("gone", "m").Breaker, t: t}).trip()
		for range 61 {
			time.Sleep(time.Minute)
			r.Get("new", "m")
		}
		assert.Equal(t, "new m", r.Get("new", "m").key)
	})
}

func TestRegistryRefusesANegativeLimit(t *testing.T) {
	_, err := breaker.NewRegistry(-1, func(_, _ string) *breaker.Breaker { return nil })
	assert.EqualError(t, err, "breaker: the registry's limit is -1, want 0 or more")
}
