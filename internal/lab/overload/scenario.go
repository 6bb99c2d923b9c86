package overload

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/spillway/spillway/internal/lab/load"
)

const (
	deadline = 250 * time.Millisecond
	calmLoad = 0.6 // of capacity, before and after a surge

	healthRate     = 40 // checks a second
	healthDeadline = 2 * time.Second
)

// The scenarios that the plan and the report single out.
const (
	surge    = "surge"
	tenfold  = "10x"
	cold     = "cold"
	steady06 = "steady-0.6"
	steady08 = "steady-0.8"
	critical = "critical"
	sweep    = "sweep"
	empty    = "empty"
)

// A Scenario is the shape of a run's load: calm, then each of its loads in
// turn, then calm again.
type Scenario struct {
	Name string
	// Loads are multiples of capacity, each held for During.
	Loads                 []float64
	Before, During, After time.Duration
	// Critical is how much of each load, in multiples of capacity, goes to the critical service.
	Critical float64 `json:",omitempty"`
	// Health adds health checks on the same connections.
	Health bool `json:",omitempty"`
}

func scenarios() []Scenario {
	const ms = time.Millisecond
	return []Scenario{
		{Name: surge, Loads: []float64{3}, Before: 2000 * ms, During: 8000 * ms, After: 1500 * ms},
		{Name: tenfold, Loads: []float64{10}, Before: 500 * ms, During: 2500 * ms, Health: true},
		{Name: cold, Loads: []float64{3}, During: 8000 * ms},
		{Name: steady06, Loads: []float64{0.6}, During: 2000 * ms},
		{Name: steady08, Loads: []float64{0.8}, During: 2500 * ms},
		{Name: critical, Loads: []float64{3}, Before: 500 * ms, During: 2500 * ms, Critical: 0.5},
		{Name: sweep, Loads: []float64{0.5, 0.8, 1, 1.5, 2, 3, 5, 10}, During: 1250 * ms},
		// A closed loop on an empty handler: rounds of this length, each paired with an unprotected one.
		{Name: empty, During: 400 * ms},
	}
}

func scenarioNamed(name string) (Scenario, error) {
	var known []string
	for _, s := range scenarios() {
		if s.Name == name {
			return s, nil
		}
		known = append(known, s.Name)
	}
	return Scenario{}, fmt.Errorf("no scenario is named %q, want one of %v", name, known)
}

// Length is how long the scenario's load lasts.
func (s Scenario) Length() time.Duration {
	if s.Name == empty {
		return 2 * emptyRounds * (emptyWarmUp + s.During)
	}
	return s.end() + s.After
}

// end is when the last of the loads ends.
func (s Scenario) end() time.Duration { return s.Before + time.Duration(len(s.Loads))*s.During }

func (s Scenario) equal(other Scenario) bool { return reflect.DeepEqual(s, other) }

func (s Scenario) peak() float64 { return slices.Max(s.Loads) }

// orders turns the scenario into calls a second.
func (s Scenario) orders(capacity float64, seed uint64) openLoopOrders {
	work := []load.Phase{{Rate: calmLoad * capacity, Length: s.Before}}
	for _, l := range s.Loads {
		work = append(work, load.Phase{Rate: (l - s.Critical) * capacity, Length: s.During})
	}
	work = append(work, load.Phase{Rate: calmLoad * capacity, Length: s.After})

	whileLoaded := func(rate float64) []load.Phase {
		return []load.Phase{{Length: s.Before}, {Rate: rate, Length: s.end() - s.Before}}
	}
	orders := openLoopOrders{
		Work:     load.Plan{Phases: work, Deadline: deadline, Seed: seed},
		Critical: load.Plan{Phases: whileLoaded(s.Critical * capacity), Deadline: deadline, Seed: seed + 1},
	}
	if s.Health {
		orders.Health = load.Plan{Phases: whileLoaded(healthRate), Deadline: healthDeadline, Seed: seed + 2}
	}
	return orders
}
