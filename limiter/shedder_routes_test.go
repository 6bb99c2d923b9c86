package limiter_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/internal/loadtest"
	"github.com/spillway/spillway/limiter"
)

func TestShedderHoldsRoutesThatShareABottleneck(t *testing.T) {
	const routes = 4
	each := scenario(func(s *simServer) (flows []loadtest.Flow) {
		work := pool.work()
		for range routes {
			flows = append(flows, pool.flow(s.method(work).plain(), phase(0.6/routes, sec), phase(3.0/routes, 15*sec)))
		}
		return flows
	}).run(t, true)

	var total float64
	for _, calls := range each {
		goodput := calls.Goodput(10*sec, 16*sec)
		total += goodput
		assert.Greater(t, goodput, pool.capacity/routes/2)
		assert.Less(t, calls.Sent(10*sec, 16*sec).Latency(0.5), 35*msec, "no route takes the others' queue for its baseline")
	}
	assert.Greater(t, total, 0.9*pool.capacity)
}

func TestSlowRouteDoesNotCrowdOutAQuickOneInTheirPool(t *testing.T) {
	each := scenario(func(s *simServer) (flows []loadtest.Flow) {
		shared := make(loadtest.Pool, 12)
		for _, took := range []time.Duration{8 * msec, 32 * msec} {
			w := workload{capacity: 300, deadline: 250 * msec}
			flows = append(flows, w.flow(s.method(shared.Do(loadtest.Wait(took))).plain(), phase(0.6, sec), phase(3, 6*sec)))
		}
		return flows
	}).run(t, true)
	for _, calls := range each {
		assert.InDelta(t, 1.0/3, calls.Sent(3*sec, 7*sec).Share(loadtest.Served), 0.12)
	}
}

func TestStuckRouteLeavesTheOthersAlone(t *testing.T) {
	// Both routes need one of 150 workers, and the stuck one never gives its back early.
	load := scenario(func(s *simServer) []loadtest.Flow {
		workers, quick := make(loadtest.Pool, 150), loadtest.Wait(10*msec)
		stuck := s.method(workers.Do(loadtest.After(sec, quick, loadtest.After(9*sec, loadtest.Hang, quick))))
		return []loadtest.Flow{
			{Phases: []loadtest.Phase{phase(200, 12*sec)}, Deadline: 250 * msec, Call: s.method(workers.Do(quick)).plain()},
			{Phases: []loadtest.Phase{phase(400, 12*sec)}, Deadline: sec, Call: stuck.plain()},
		}
	})
	protected := load.run(t, true)
	assert.Greater(t, protected[0].Share(loadtest.Served), 0.99)
	assert.Greater(t, protected[1].Sent(11*sec, 12*sec).Share(loadtest.Served), 0.99, "it comes back")
	assert.Less(t, load.run(t, false)[0].Share(loadtest.Served), 0.5, "control")
}

func TestStuckRouteWithoutDeadlinesStopsGrowing(t *testing.T) {
	var stuck, peak atomic.Int64
	w := workload{"", 500, 0, 0, func() loadtest.Work {
		work := loadtest.Steps(loadtest.Until(8*sec), loadtest.Wait(10*msec))
		return loadtest.After(sec, loadtest.Wait(10*msec), func(ctx context.Context) error {
			peak.Store(max(peak.Load(), stuck.Add(1)))
			defer stuck.Add(-1)
			return work(ctx)
		})
	}}
	calls := w.under(phase(1, 10*sec)).run(t, true)[0]
	assert.Less(t, peak.Load(), int64(100), "of the 3,500 sent while it was stuck")
	assert.Empty(t, calls.Sent(9*sec, 10*sec).Where(loadtest.Refused))
}

func TestStuckRouteComesBackThoughItsCallsNeverEnd(t *testing.T) {
	for name, deadline := range map[string]time.Duration{"no deadline": 0, "a deadline that they ignore": 250 * msec} {
		t.Run(name, func(t *testing.T) {
			w := workload{"", 200, deadline, 0, func() loadtest.Work {
				quick := loadtest.Wait(10 * msec)
				return loadtest.After(sec, quick, loadtest.After(3*sec, loadtest.Until(time.Hour), quick))
			}}
			assert.InDelta(t, 1, w.under(phase(1, 6*sec)).run(t, true)[0].Sent(4*sec, 6*sec).Share(loadtest.Served), 0)
		})
	}
}

func TestRoutesThatShareABottleneckComeDownTogetherFromAColdStart(t *testing.T) {
	const routes = 8
	for _, calls := range scenario(func(s *simServer) (flows []loadtest.Flow) {
		work := pool.work()
		for range routes {
			flows = append(flows, pool.flow(s.method(work).plain(), phase(3.0/routes, 5*sec)))
		}
		return flows
	}).run(t, true) {
		assert.Greater(t, calls.Goodput(3*sec, 5*sec), pool.capacity/routes/2)
		assert.Less(t, calls.Sent(3*sec, 5*sec).Latency(0.5), 35*msec)
	}
}

// The neighbour shares nothing with the overloaded route.
func TestOddNeighbourDoesNotUpsetARoute(t *testing.T) {
	overloaded := func(call loadtest.Work) loadtest.Flow { return pool.flow(call, phase(0.5, sec/2), phase(2, 5*sec)) }
	for name, neighbour := range map[string]func(*simServer) loadtest.Flow{
		"long polls": func(s *simServer) loadtest.Flow {
			polls := s.method(loadtest.Either(1, 0.05, loadtest.Wait(5*msec), loadtest.Wait(time.Minute)))
			return pool.flow(polls.plain(), phase(1, sec))
		},
		"stuck, and of a lower class": func(s *simServer) loadtest.Flow {
			stuck := s.method(loadtest.After(sec/2, loadtest.Wait(20*msec), loadtest.Hang))
			return pool.flow(stuck(limiter.Call{Priority: limiter.Low}), phase(0.5, 5*sec))
		},
		"a fixed limit that is too high": func(s *simServer) loadtest.Flow {
			return overloaded(s.methodWithLimit(100, pool.work()).plain())
		},
		"shadow mode": func(s *simServer) loadtest.Flow {
			route, work := newRoute(s.t, s.shedder, 0), pool.work()
			return overloaded(func(ctx context.Context) error {
				permit, _ := route.Observe(limiter.Call{Waited: 1})
				err := work(ctx)
				permit.Done(outcomeOf(ctx, err))
				return err
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			calls := scenario(func(s *simServer) []loadtest.Flow {
				return []loadtest.Flow{pool.flow(s.method(pool.work()).plain(), phase(0.5, 2*sec), phase(3, 3*sec)), neighbour(s)}
			}).run(t, true)[0]
			assert.Greater(t, calls.Goodput(2*sec, 5*sec), 0.95*pool.capacity)
			assert.Less(t, calls.Sent(2*sec, 5*sec).Latency(0.5), 20*msec)
		})
	}
}
