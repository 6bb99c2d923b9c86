package limiter_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/loadtest"
	"github.com/spillway/spillway/limiter"
)

// An adaptiveRoute finds its own limit, on an idle processor.
type adaptiveRoute struct{ *limiter.Route }

// withAdaptiveRoute runs test on a route that has learned that a call takes 10 ms.
func withAdaptiveRoute(t *testing.T, test func(*testing.T, adaptiveRoute)) {
	t.Helper()
	withAdaptiveRouteOf(t, limiter.ShedderConfig{}, test)
}

func withAdaptiveRouteOf(t *testing.T, cfg limiter.ShedderConfig, test func(*testing.T, adaptiveRoute)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := adaptiveRoute{newRoute(t, newShedder(t, cfg), 0)}
		loadtest.Run(1, r.flow(loadtest.Wait(10*msec), 0, phase(100, sec)))
		test(t, r)
	})
}

func (r adaptiveRoute) flow(work loadtest.Work, deadline time.Duration, phases ...loadtest.Phase) loadtest.Flow {
	return loadtest.Flow{Phases: phases, Deadline: deadline, Call: func(ctx context.Context) error {
		permit, err := r.Acquire(ctx, limiter.Call{Waited: 1})
		if err == nil {
			err = work(ctx)
			permit.Done(outcomeOf(ctx, err))
		}
		return err
	}}
}

// surge leaves the route with a limit.
func (r adaptiveRoute) surge(t *testing.T) {
	t.Helper()
	loadtest.Run(1, r.flow(inPool(4, loadtest.Wait(10*msec)), 250*msec, phase(1200, sec)))
	require.Positive(t, r.Stats().Limit)
}

// burst sends about 500 calls in an instant, to a dependency with room for all.
func (r adaptiveRoute) burst(work loadtest.Work, deadline time.Duration) loadtest.Results {
	return loadtest.Run(1, r.flow(work, deadline, phase(5e6, 100*us)))[0]
}

func TestBurstIsPausedOnlyTheFirstTime(t *testing.T) {
	withAdaptiveRoute(t, func(t *testing.T, r adaptiveRoute) {
		first := r.burst(loadtest.Wait(10*msec), 0)
		assert.InDelta(t, 1, first.Share(loadtest.Served), 0)
		assert.Greater(t, first.Latency(1), 20*msec)
		assert.Less(t, first.Latency(1), 50*msec)

		time.Sleep(time.Minute)
		assert.Equal(t, 10*msec, r.burst(loadtest.Wait(10*msec), 0).Latency(1))
	})
}

func TestPauseCostsNoCall(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg            limiter.ShedderConfig
		took, deadline time.Duration
	}{
		"a tight deadline":                      {took: 10 * msec, deadline: 15 * msec},
		"a deadline of a few latencies":         {took: 10 * msec, deadline: 35 * msec},
		"a small queue":                         {cfg: limiter.ShedderConfig{Queue: 20}, took: 10 * msec},
		"a short wait":                          {cfg: limiter.ShedderConfig{MaxWait: msec}, took: 10 * msec},
		"calls of which none ends for a minute": {took: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			withAdaptiveRouteOf(t, tc.cfg, func(t *testing.T, r adaptiveRoute) {
				assert.InDelta(t, 1, r.burst(loadtest.Wait(tc.took), tc.deadline).Share(loadtest.Served), 0)
			})
		})
	}
}

func TestLongPollsThatAllBeginToWaitAreNotStuck(t *testing.T) {
	withAdaptiveRoute(t, func(t *testing.T, r adaptiveRoute) {
		calls := loadtest.Run(1, r.flow(loadtest.Wait(30*sec), 0, phase(100, 3*sec)))[0]
		assert.Greater(t, calls.Latency(1), 31*sec, "they were held")
		assert.InDelta(t, 1, calls.Share(loadtest.Served), 0)
	})
}

func TestBaselineHasNoQueueInItDuringASurge(t *testing.T) {
	withAdaptiveRoute(t, func(t *testing.T, r adaptiveRoute) {
		go loadtest.Run(1, r.flow(inPool(4, loadtest.Wait(10*msec)), 250*msec, phase(1200, sec)))
		for range 150 {
			time.Sleep(10 * msec)
			require.InEpsilon(t, 10*msec, r.Stats().Baseline, 0.1)
		}
	})
}

func TestLimitGoesOnceItHoldsNobodyBack(t *testing.T) {
	withAdaptiveRoute(t, func(t *testing.T, r adaptiveRoute) {
		r.surge(t)
		loadtest.Run(1, r.flow(loadtest.Wait(10*msec), 0, phase(20, 3*sec)))
		assert.Zero(t, r.Stats().Limit)
	})
}

func TestLimitGoesWhenFarSlowerCallsFillIt(t *testing.T) {
	withAdaptiveRoute(t, func(t *testing.T, r adaptiveRoute) {
		r.surge(t)
		calls := loadtest.Run(1, r.flow(loadtest.Wait(time.Minute), 0, phase(20, 4*sec)))[0]
		assert.Empty(t, calls.Sent(2*sec, 4*sec).Where(loadtest.Refused))
	})
}

func TestLimitOfAStuckRouteGoesWithTheFirstCallServed(t *testing.T) {
	withAdaptiveRoute(t, func(t *testing.T, r adaptiveRoute) {
		var stuck limiter.RoutePermit
		for r.Stats().Limit == 0 {
			require.Less(t, r.Stats().InFlight, 1000)
			time.Sleep(10 * msec)
			stuck, _ = r.Acquire(t.Context(), limiter.Call{Waited: 1})
		}
		time.Sleep(10 * msec)
		stuck.Done(limiter.Success)
		assert.Zero(t, r.Stats().Limit)
	})
}

func TestLongPollsThatRunOutAreNotOverload(t *testing.T) {
	withAdaptiveRoute(t, func(t *testing.T, r adaptiveRoute) {
		for _, calls := range loadtest.Run(1,
			r.flow(loadtest.Wait(10*msec), 0, phase(40, 15*sec)),
			r.flow(loadtest.Hang, 10*sec, phase(60, 15*sec)),
		) {
			assert.Zero(t, calls.Share(loadtest.Refused))
		}
	})
}

func TestQuickFailuresDoNotLowerTheBaseline(t *testing.T) {
	withAdaptiveRoute(t, func(t *testing.T, r adaptiveRoute) {
		invalid := func(context.Context) error {
			time.Sleep(2 * msec)
			return errors.New("invalid")
		}
		loadtest.Run(1, r.flow(loadtest.Either(1, 0.7, invalid, loadtest.Wait(10*msec)), 0, phase(300, 3*sec)))
		assert.InEpsilon(t, 10*msec, r.Stats().Baseline, 0.05)
	})
}
