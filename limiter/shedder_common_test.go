package limiter_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/internal/loadtest"
	"github.com/spillway/spillway/limiter"
)

// mixed is methods that together fill a pool of mixedSlots. A slow one barely
// notices a queue that triples the latency of a quick one.
var mixed = []struct {
	took     time.Duration
	capacity float64
}{{4 * msec, 750}, {8 * msec, 375}, {15 * msec, 200}, {30 * msec, 100}}

const mixedSlots, mixedCapacity = 12, 1425

// A mixedFlow returns the flow of method i of mixed, given its work.
type mixedFlow func(s *simServer, i int, w workload, work loadtest.Work) []loadtest.Flow

func mixedPool(flowsOf mixedFlow) scenario {
	return func(s *simServer) (flows []loadtest.Flow) {
		shared := make(loadtest.Pool, mixedSlots)
		for i, m := range mixed {
			w := workload{capacity: m.capacity, deadline: 250 * msec}
			flows = append(flows, flowsOf(s, i, w, shared.Do(loadtest.LogNormal(uint64(i), m.took, 0.3)))...)
		}
		return flows
	}
}

func surge(length time.Duration) []loadtest.Phase {
	return []loadtest.Phase{phase(0.6, 2*sec), phase(3, length)}
}

func TestQuickAndSlowRoutesShareTheirPoolEvenly(t *testing.T) {
	load := mixedPool(func(s *simServer, _ int, w workload, work loadtest.Work) []loadtest.Flow {
		return []loadtest.Flow{w.flow(s.method(work).plain(), append(surge(4*sec), phase(0.6, sec))...)}
	})
	each := load.run(t, true)
	for i, calls := range each {
		assert.InDelta(t, 1.0/3, calls.Sent(3*sec, 6*sec).Share(loadtest.Served), 0.06, mixed[i].took)
	}
	all := slices.Concat(each...)
	assert.Greater(t, all.Goodput(2*sec, 6*sec), 0.9*mixedCapacity)
	assert.Less(t, all.Sent(2*sec, 6*sec).Share(loadtest.Late), 0.005)
	assert.Empty(t, all.Sent(6500*msec, 7*sec).Where(loadtest.Refused))
	assert.Less(t, slices.Concat(load.run(t, false)...).Goodput(3*sec, 6*sec), 0.5*mixedCapacity, "control")
}

func TestRoutesInOnePoolReportOneLimit(t *testing.T) {
	var routes []*limiter.Route
	var during, after []limiter.RouteStats
	read := func(into *[]limiter.RouteStats) func() {
		return func() {
			for _, r := range routes {
				*into = append(*into, r.Stats())
			}
		}
	}
	mixedPool(func(s *simServer, i int, w workload, work loadtest.Work) []loadtest.Flow {
		if routes = append(routes, newRoute(t, s.shedder, 0)); i == len(mixed)-1 {
			time.AfterFunc(3500*msec, read(&during))
			time.AfterFunc(6500*msec, read(&after))
		}
		return []loadtest.Flow{w.flow(s.methodOn(routes[i], work).plain(), append(surge(2*sec), phase(0.1, 3*sec))...)}
	}).run(t, true)

	var waiting int
	for i := range mixed {
		assert.InDelta(t, during[0].Limit, during[i].Limit, 1)
		assert.Zero(t, after[i].Limit)
		waiting += during[i].Waiting
	}
	assert.Positive(t, during[0].Limit)
	assert.Positive(t, waiting)
}

func TestFixedLimitAppliesAtOnceToARouteUnderASharedOne(t *testing.T) {
	var fixed atomic.Bool
	var started, overLimit atomic.Int32
	mixedPool(func(s *simServer, i int, w workload, work loadtest.Work) []loadtest.Flow {
		route := newRoute(t, s.shedder, 0)
		if i == 0 {
			time.AfterFunc(3*sec, func() { fixed.Store(assert.NoError(t, route.Update(limiter.RouteConfig{Limit: 1}))) })
			work = loadtest.Steps(func(context.Context) error {
				if fixed.Load() {
					started.Add(1)
					overLimit.Add(int32(route.Stats().InFlight - 1))
				}
				return nil
			}, work)
		}
		return []loadtest.Flow{w.flow(s.methodOn(route, work).plain(), surge(2*sec)...)}
	}).run(t, true)
	assert.Positive(t, started.Load())
	assert.Zero(t, overLimit.Load())
}

func TestCriticalRoutesWithNoHistoryGoFirstInASharedPool(t *testing.T) {
	each := mixedPool(func(s *simServer, _ int, w workload, work loadtest.Work) []loadtest.Flow {
		return []loadtest.Flow{
			w.flow(s.method(work).plain(), phase(0.6, 2*sec), phase(2.5, 3*sec)),
			w.flow(s.method(work)(limiter.Call{Priority: limiter.Critical}), phase(0, 2*sec), phase(0.5, 3*sec)),
		}
	}).run(t, true)
	for i := range mixed {
		assert.Less(t, each[2*i].Sent(3*sec, 5*sec).Share(loadtest.Served), 0.5)
		assert.Greater(t, each[2*i+1].Share(loadtest.Served), 0.999)
	}
}

func TestRouteWhoseSurgeEndsIsServedWhileTheOthersGoOn(t *testing.T) {
	each := mixedPool(func(s *simServer, i int, w workload, work loadtest.Work) []loadtest.Flow {
		if i == 1 {
			return []loadtest.Flow{w.flow(s.method(work).plain(), append(surge(2*sec), phase(0.6, 3*sec))...)}
		}
		return []loadtest.Flow{w.flow(s.method(work).plain(), surge(5*sec)...)}
	}).run(t, true)
	assert.Less(t, each[1].Sent(3*sec, 4*sec).Share(loadtest.Served), 0.5)
	assert.Empty(t, each[1].Sent(5*sec, 7*sec).Where(loadtest.Refused))
}

func TestRareRouteWhoseFloodEndsIsServedWhileTheOthersGoOn(t *testing.T) {
	each := mixedPool(func(s *simServer, i int, w workload, work loadtest.Work) []loadtest.Flow {
		loads := surge(5 * sec)
		if i == 1 {
			loads = []loadtest.Phase{phase(0.08, 2*sec), phase(3, 2*sec), phase(0.08, 3*sec)}
		}
		return []loadtest.Flow{w.flow(s.method(work).plain(), loads...)}
	}).run(t, true)
	assert.Less(t, each[1].Sent(3*sec, 4*sec).Share(loadtest.Served), 0.6)
	assert.Empty(t, each[1].Sent(5500*msec, 7*sec).Where(loadtest.Refused))
}

func TestRouteWhoseCallsPartlyHangDoesNotShutOutTheOthers(t *testing.T) {
	for _, share := range []float64{0.1, 0.5} {
		each := mixedPool(func(s *simServer, i int, w workload, work loadtest.Work) []loadtest.Flow {
			if i == 1 {
				w.deadline, work = 5*sec, loadtest.After(4*sec, work, loadtest.Either(1, share, loadtest.Hang, work))
			}
			return []loadtest.Flow{w.flow(s.method(work).plain(), surge(6*sec)...)}
		}).run(t, true)
		others := slices.Concat(each[0], each[2], each[3])
		assert.Greater(t, others.Goodput(4*sec, 8*sec), 0.8*others.Goodput(3*sec, 4*sec), share)
	}
}

func TestRouteThatHangsInASurgeStopsGrowing(t *testing.T) {
	var peak int
	mixedPool(func(s *simServer, i int, w workload, work loadtest.Work) []loadtest.Flow {
		route := newRoute(t, s.shedder, 0)
		if i == 1 {
			w.deadline, work = 10*sec, loadtest.After(3*sec, work, loadtest.Hang)
			time.AfterFunc(7*sec, func() { peak = route.Stats().Peak })
		}
		return []loadtest.Flow{w.flow(s.methodOn(route, work).plain(), surge(5*sec)...)}
	}).run(t, true)
	assert.Positive(t, peak)
	assert.Less(t, peak, 500)
}

// A route of a higher class tolerates a long queue only while a lower one is limited.
func TestSharedLimitLeavesNoTraceOnALaterOverload(t *testing.T) {
	each := scenario(func(s *simServer) []loadtest.Flow {
		later := pool.flow(pool.on(s)(limiter.Call{Priority: limiter.High}), phase(0, 20*sec), phase(0.6, 2*sec), phase(3, 2*sec))
		return append([]loadtest.Flow{later}, mixedPool(func(s *simServer, i int, w workload, work loadtest.Work) []loadtest.Flow {
			loads := surge(2 * sec)
			if i == len(mixed)-1 {
				loads = append(loads, phase(0.6, 3*sec))
			}
			return []loadtest.Flow{w.flow(s.method(work).plain(), loads...)}
		})(s)...)
	}).run(t, true)
	assert.Less(t, each[0].Sent(23*sec, 24*sec).Latency(0.5), 20*msec)
}

func TestRouteThatGoesWrongLeavesTheSharedLimitToTheOthers(t *testing.T) {
	for name, fault := range map[string]loadtest.Work{"stuck": loadtest.Hang, "far slower": loadtest.Wait(200 * msec)} {
		t.Run(name, func(t *testing.T) {
			each := mixedPool(func(s *simServer, i int, w workload, work loadtest.Work) []loadtest.Flow {
				if i == 1 {
					w.deadline, work = 5*sec, loadtest.After(4*sec, work, fault)
				}
				return []loadtest.Flow{w.flow(s.method(work).plain(), surge(5*sec)...)}
			}).run(t, true)
			others := slices.Concat(each[0], each[2], each[3])
			assert.Greater(t, others.Goodput(5*sec, 7*sec), 0.8*others.Goodput(3*sec, 4*sec))
		})
	}
}

func TestRoutesWithPoolsOfTheirOwnKeepTheirOwnLimits(t *testing.T) {
	loads := []float64{6, 3, 1.5}
	each := scenario(func(s *simServer) (flows []loadtest.Flow) {
		for i, load := range loads {
			work := inPool(4<<i, loadtest.LogNormal(uint64(i), 8*msec<<i, 0.3))
			flows = append(flows, workload{capacity: 500, deadline: 250 * msec}.flow(s.method(work).plain(), phase(0.6, 2*sec), phase(load, 4*sec)))
		}
		return flows
	}).run(t, true)
	for i, calls := range each {
		assert.Greater(t, calls.Goodput(2*sec, 6*sec), 0.9*500, loads[i])
	}
}

func TestHealthyRoutesThatSurgeBesideASharedPoolLoseNothing(t *testing.T) {
	for _, sigma := range []float64{0, 0.6, 1.2} {
		t.Run(fmt.Sprint("sigma ", sigma), func(t *testing.T) {
			each := mixedPool(func(s *simServer, i int, w workload, work loadtest.Work) []loadtest.Flow {
				healthy := workload{capacity: w.capacity / 4}
				return []loadtest.Flow{
					w.flow(s.method(work).plain(), surge(3*sec)...),
					healthy.flow(s.method(loadtest.LogNormal(uint64(10+i), mixed[i].took, sigma)).plain(), surge(3*sec)...),
				}
			}).run(t, true)
			for i := range mixed {
				assert.Empty(t, each[2*i+1].Where(loadtest.Refused), mixed[i].took)
			}
		})
	}
}
