package overload

import (
	"fmt"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/lab/page"
	"github.com/spillway/spillway/internal/lab/workload"
)

func (rs results) tables() map[string]page.Table {
	ours := func(heading, scenario string, figure func(Result) string) column {
		return column{heading, spillway, scenario, figure}
	}
	var forms []column
	for _, name := range names(spillways()) {
		forms = append(forms, column{name, name, surge, func(r Result) string { return goodput(r) + ", " + millis(r.During.P99) + " ms" }})
	}
	return map[string]page.Table{
		"Defaults": rs.table(versus(false)...),
		"Tuned":    rs.table(versus(true)...),
		"Surge": rs.table(
			ours("Goodput", surge, judgeGoodput),
			ours("Median, ms: 0.6x → 3x", surge, judgeMedian),
			ours("p99, ms: 0.6x → 3x", surge, judgeP99),
			ours("Timed out", surge, func(r Result) string { return page.Judged(percent(r.During.TimedOut), r.During.TimedOut < 0.005) }),
			ours("Takes hold, ms", surge, func(r Result) string { return within(r.TakeHold, 250*time.Millisecond) }),
			ours("Lets go, ms", surge, func(r Result) string { return within(r.LetGo, 500*time.Millisecond) }),
		),
		"Scenarios": rs.table(
			ours("Shed at 0.6x", steady06, shedAtMost(0.001)),
			ours("Shed at 0.8x", steady08, shedAtMost(0.01)),
			ours("Goodput, started at 3x", cold, judgeGoodput),
			ours("Critical calls served at 3x", critical, func(r Result) string {
				return page.Judged(percent(r.Critical.Served), r.Critical.Served >= 0.999)
			}),
		),
		"Tenfold": rs.table(
			ours("Goodput", tenfold, goodputAtLeast(0.75)),
			ours("Slowest health check, ms", tenfold, judgeHealth),
			column{"Goodput with a Spillway client", spillwayClient, tenfold, goodputAtLeast(0.92)},
			column{"Load that the server then sees", spillwayClient, tenfold, func(r Result) string {
				return page.Judged(fmt.Sprintf("%.2fx", r.Steps[0].Seen), r.Steps[0].Seen <= 2)
			}},
		),
		"Forms":      rs.table(forms...),
		"Empty":      rs.emptyTable(),
		"Runs":       rs.runsTable(),
		"Workloads":  workloadsTable(),
		"Contenders": contendersTable(),
	}
}

// versus sets the peers, tuned or at their defaults, between the control and Spillway.
func versus(tuned bool) []column {
	columns := []column{{none, none, surge, goodput}}
	for _, name := range names(peers()) {
		if short, isTuned := strings.CutSuffix(name, "-tuned"); isTuned == tuned {
			columns = append(columns, column{short, name, surge, func(r Result) string {
				if r.Before.Shed > 0.01 {
					return fmt.Sprintf("%s (%s)", goodput(r), percent(r.Before.Shed))
				}
				return goodput(r)
			}})
		}
	}
	return append(columns, column{"Spillway", spillway, surge, func(r Result) string { return "**" + goodput(r) + "**" }})
}

// goodput rounds down, so that a figure which misses its target reads as one.
func goodput(r Result) string { return fmt.Sprintf("%d%%", int(100*r.During.Goodput)) }

func goodputAtLeast(target float64) func(Result) string {
	return func(r Result) string { return page.Judged(goodput(r), r.During.Goodput >= target) }
}

// judgeGoodput asks less where a call takes under half a millisecond of the
// server's time, because a refusal then costs a good part of a call.
func judgeGoodput(r Result) string {
	if w, _ := workload.Named(r.Workload); float64(w.Concurrency)/r.Capacity < 0.0005 {
		return goodputAtLeast(0.90)(r)
	}
	return goodputAtLeast(0.95)(r)
}

func judgeMedian(r Result) string {
	calm, loaded := r.Before.Median, r.During.Median
	return page.Judged(millis(calm)+" → "+millis(loaded), loaded <= calm+10*time.Millisecond)
}

func judgeP99(r Result) string {
	calm, loaded := r.Before.P99, r.During.P99
	return page.Judged(millis(calm)+" → "+millis(loaded), loaded <= max(2*calm, calm+25*time.Millisecond))
}

func judgeHealth(r Result) string {
	if r.Health.Served < 1 {
		return page.Judged(percent(1-r.Health.Served)+" unanswered", false)
	}
	return page.Judged(millis(r.Health.Max), r.Health.Max <= 100*time.Millisecond)
}

func shedAtMost(target float64) func(Result) string {
	return func(r Result) string { return page.Judged(percent(r.During.Shed), r.During.Shed <= target) }
}

func within(d, target time.Duration) string {
	return page.Judged(wholeMillis(d), d != never && d <= target)
}

func (rs results) emptyTable() page.Table {
	t := page.Table{{"", "Bare server", "Spillway, as a share of that"}}
	if r, ok := rs.get(empty, spillway, empty); ok {
		e := r.Empty
		t.Add("Calls a second", fmt.Sprintf("%.0f", e.Bare.Rate), page.Judged(fmt.Sprintf("%.1f%%", 100*e.Ratio.Rate), e.Ratio.Rate >= 0.95))
		t.Add("Server's processor time for a call", fmt.Sprintf("%.1f µs", 1e6*e.Bare.Cost), fmt.Sprintf("%.1f%%", 100*e.Ratio.Cost))
	}
	return t
}

func (rs results) runsTable() page.Table {
	t := page.Table{{
		"Workload", "Contender", "Capacity, calls/s", "Goodput", "Load seen", "p50/p99 at 0.6x, ms", "p50/p99 at 3x, ms",
		"Timed out", "Shed before", "Shed after", "Takes hold, ms", "Lets go, ms",
	}}
	for _, w := range workload.All() {
		for _, name := range names(contenders()) {
			if r, ok := rs.get(w.Name, name, surge); ok {
				t.Add(w.Name, name+r.mark(), fmt.Sprintf("%.0f", r.Capacity), goodput(r), fmt.Sprintf("%.1fx", r.During.Seen),
					r.Before.latencies(), r.During.latencies(), percent(r.During.TimedOut),
					percent(r.Before.Shed), percent(r.After.Shed), wholeMillis(r.TakeHold), wholeMillis(r.LetGo))
			}
		}
	}
	return t
}

func workloadsTable() page.Table {
	t := page.Table{{"Workload", "Each call"}}
	for _, w := range workload.All() {
		t.Add(w.Name, w.About)
	}
	return t
}

func contendersTable() page.Table {
	t := page.Table{{"Contender", "What it is"}}
	for _, c := range contenders() {
		t.Add(c.name, c.about)
	}
	return t
}
