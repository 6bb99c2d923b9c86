package limiter_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/internal/loadtest"
)

// They are delayed alike, as in a shared pool, but get less done than before.
func TestRoutesThatTurnSlowerAndBusierTogetherLoseNothing(t *testing.T) {
	for _, sigma := range []float64{0, 0.3} {
		for _, calls := range scenario(func(s *simServer) (flows []loadtest.Flow) {
			work := loadtest.After(2*sec, loadtest.LogNormal(1, 100*msec, sigma), loadtest.LogNormal(1, 800*msec, sigma))
			for range 4 {
				flows = append(flows, workload{capacity: 80}.flow(s.method(work).plain(), phase(1, 2*sec), phase(3, 4*sec)))
			}
			return flows
		}).run(t, true) {
			assert.Zero(t, calls.Share(loadtest.Refused), sigma)
		}
	}
}

// slowdown is the methods of mixed, which at 2 s turn slower and go from a load of 0.6 to another.
type slowdown struct {
	slower      int
	load, sigma float64
}

func (d slowdown) String() string { return fmt.Sprintf("%d times slower at %v", d.slower, d.load) }

func (d slowdown) in(slots int, deadline time.Duration) scenario {
	return func(s *simServer) (flows []loadtest.Flow) {
		shared := make(loadtest.Pool, slots)
		for i, m := range mixed {
			after := loadtest.LogNormal(uint64(i), time.Duration(d.slower)*m.took, d.sigma)
			work := loadtest.After(2*sec, loadtest.LogNormal(uint64(i), m.took, d.sigma), after)
			w := workload{capacity: m.capacity, deadline: deadline}
			flows = append(flows, w.flow(s.method(shared.Do(work)).plain(), phase(0.6, 2*sec), phase(d.load, 4*sec)))
		}
		return flows
	}
}

func TestQuickAndSlowRoutesThatTurnSlowerWithRoomToSpareLoseNothing(t *testing.T) {
	for _, d := range []slowdown{{10, 0.6, 0.3}, {3, 2, 0.1}, {3, 2, 0.3}, {3, 2, 0.5}} {
		all := slices.Concat(d.in(10000, sec).run(t, true)...)
		assert.Zero(t, all.Share(loadtest.Refused), d)
	}
}

func TestRoutesWhosePoolTurnsSlowerAndFillsAreShed(t *testing.T) {
	for d, mostLate := range map[slowdown]float64{{4, 0.6, 0.3}: 0.035, {3, 2, 0.3}: 0.15} {
		late := func(protected bool) float64 {
			return slices.Concat(d.in(mixedSlots, 500*msec).run(t, protected)...).Sent(2*sec, 6*sec).Share(loadtest.Late)
		}
		assert.Less(t, late(true), mostLate, d)
		assert.Greater(t, late(false), 0.5, "control: %v", d)
	}
}

func turning(before, after time.Duration) loadtest.Work {
	return loadtest.After(2*sec, loadtest.LogNormal(1, before, 0.2), loadtest.LogNormal(1, after, 0.2))
}

func TestRouteThatTurnsSlowerWhileAnotherFillsItsPoolLosesNothing(t *testing.T) {
	each := scenario(func(s *simServer) []loadtest.Flow {
		filling := loadtest.After(2*sec, loadtest.LogNormal(2, 10*msec, 0.3), loadtest.LogNormal(2, 40*msec, 0.3))
		return []loadtest.Flow{
			workload{capacity: 500, deadline: 40 * msec}.flow(s.method(turning(5*msec, 20*msec)).plain(), phase(1, 5*sec)),
			workload{capacity: 1000, deadline: sec}.flow(s.method(inPool(10, filling)).plain(), phase(0.6, 5*sec)),
		}
	}).run(t, true)
	assert.Empty(t, each[0].Where(loadtest.Refused))
	assert.NotEmpty(t, each[1].Where(loadtest.Refused))
}

// The limit's own wait makes such calls time out, which passes for overload.
func TestRouteWithShortDeadlinesRecoversFromANeedlessLimit(t *testing.T) {
	w := workload{capacity: 150, deadline: 30 * msec, work: func() loadtest.Work { return turning(5*msec, 20*msec) }}
	calls := w.under(phase(1, 2*sec), phase(4, 6*sec)).run(t, true)[0]
	assert.Empty(t, calls.Sent(7*sec, 8*sec).Where(loadtest.Refused))
}
