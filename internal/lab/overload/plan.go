package overload

import (
	"slices"
	"time"

	"github.com/spillway/spillway/internal/lab/workload"
)

// featured is the workload that the plots show.
const featured = "cpu"

// A Cell is one run.
type Cell struct {
	Workload, Contender string
	Scenario            Scenario
}

// A Selection names cells. An empty list leaves that choice to the full plan.
// Among contenders, "peers" stands for the control and all the peers, and
// "ours" for every form of Spillway.
type Selection struct {
	Workloads, Contenders, Scenarios []string
}

// Cells returns the selected cells of the full plan. Where both contenders and
// scenarios are named, it returns every pairing, in the plan or not.
func (sel Selection) Cells() ([]Cell, error) {
	sel.Contenders = expandGroups(sel.Contenders)
	if err := sel.validate(); err != nil {
		return nil, err
	}
	anyPairing := len(sel.Contenders) > 0 && len(sel.Scenarios) > 0
	var cells []Cell
	for _, w := range append(workload.All(), workload.Empty()) {
		for _, c := range contenders() {
			for _, s := range scenarios() {
				cell := Cell{w.Name, c.name, s}
				if sel.has(cell) && (cell.planned() || anyPairing && cell.possible()) {
					cells = append(cells, cell.shortened())
				}
			}
		}
	}
	return cells, nil
}

func expandGroups(list []string) []string {
	var out []string
	for _, name := range list {
		switch name {
		case "peers":
			out = append(append(out, none), names(peers())...)
		case "ours":
			out = append(out, names(spillways())...)
		default:
			out = append(out, name)
		}
	}
	return out
}

func (sel Selection) validate() error {
	for _, name := range sel.Workloads {
		if _, err := workload.Named(name); err != nil {
			return err
		}
	}
	for _, name := range sel.Contenders {
		if _, err := contenderNamed(name); err != nil {
			return err
		}
	}
	for _, name := range sel.Scenarios {
		if _, err := scenarioNamed(name); err != nil {
			return err
		}
	}
	return nil
}

func (sel Selection) has(c Cell) bool {
	in := func(list []string, name string) bool { return len(list) == 0 || slices.Contains(list, name) }
	return in(sel.Workloads, c.Workload) && in(sel.Contenders, c.Contender) && in(sel.Scenarios, c.Scenario.Name)
}

// possible says whether the cell means anything: the empty workload and the
// empty scenario go only with each other.
func (c Cell) possible() bool { return (c.Workload == empty) == (c.Scenario.Name == empty) }

// planned says whether the cell is part of the full plan.
func (c Cell) planned() bool {
	if !c.possible() {
		return false
	}
	switch c.Scenario.Name {
	case surge:
		return c.Contender != noneHTTP
	case sweep:
		return c.Workload == featured && slices.Contains(plotted(), c.Contender)
	case tenfold:
		return c.Contender == spillway || c.Contender == spillwayClient
	default:
		return c.Contender == spillway
	}
}

// runs says how often the cell is run. The machine's speed drifts by more than
// the margin of a goodput target, so those that depend on it get three runs.
func (c Cell) runs() int {
	processorBound := []string{"cpu", "cpu-tiny", "cpu-io", "io-cpu", "cpu-mix", "query-render"}
	if c.Contender == spillway && slices.Contains(processorBound, c.Workload) && slices.Contains([]string{surge, cold, tenfold}, c.Scenario.Name) {
		return 3
	}
	return 1
}

// Length is how long the cell's load lasts, over all its runs.
func (c Cell) Length() time.Duration { return time.Duration(c.runs()) * c.Scenario.Length() }

// plotted names the contenders that the plots show.
func plotted() []string {
	return []string{none, "failsafe-tuned", "gcl-tuned", "aegis-tuned", "go-zero-tuned", spillway}
}

// shortened trims a surge so that the full plan takes under an hour.
// Peers keep the whole surge, and what is plotted keeps everything.
func (c Cell) shortened() Cell {
	s := &c.Scenario
	switch {
	case s.Name != surge, c.Contender == spillway, c.Workload == featured && slices.Contains(plotted(), c.Contender):
	case isSpillway(c.Contender):
		s.Before, s.During, s.After = 500*time.Millisecond, 2*time.Second, 750*time.Millisecond
	default:
		s.Before, s.After = time.Second, 300*time.Millisecond
	}
	return c
}
