// Package cost times a healthy call through Spillway and through its peers.
//
// The contestants of a race take turns, round after round, so that a drift in
// the machine's speed falls on all of them, and each is given its median.
package cost

import (
	_ "embed"
	"fmt"
	"slices"
	"testing"

	"github.com/spillway/spillway/internal/lab/load"
	"github.com/spillway/spillway/internal/lab/page"
)

//go:embed report.md.tmpl
var reportLayout string

// A Race compares ways to do one job. Each is measured against the first.
type Race struct {
	Name        string
	Contestants []Contestant
}

// A Contestant is one way to do a race's job.
type Contestant struct {
	Name string
	// Start sets it up and returns one healthy call, which is safe for concurrent use.
	Start func(testing.TB) func() error
	// Meets says whether a figure meets the contestant's target, if it has one.
	Meets func(own, first Figure) bool
}

// A Figure is the cost of one call.
type Figure struct {
	Nanos  float64
	Allocs int64
}

// Races returns every race.
func Races() []Race {
	return append([]Race{breakerRace(), clientRace(), serverRace()}, metricsRaces()...)
}

// Serial is the benchmark of one caller.
func (c Contestant) Serial(b *testing.B) {
	call := c.Start(b)
	b.ReportAllocs()
	for b.Loop() {
		if err := call(); err != nil {
			b.Fatal(err)
		}
	}
}

// Parallel is the benchmark of a caller on every core.
func (c Contestant) Parallel(b *testing.B) {
	call := c.Start(b)
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if err := call(); err != nil {
				b.Error(err)
				return
			}
		}
	})
}

// Run runs the race for a number of rounds and returns its table.
func (r Race) Run(rounds int) (page.Table, error) {
	serial, err := r.medians(rounds, Contestant.Serial)
	if err != nil {
		return nil, err
	}
	parallel, err := r.medians(rounds, Contestant.Parallel)
	if err != nil {
		return nil, err
	}
	table := page.Table{{"", "Serial, ns", "Ratio", "Parallel, ns", "Ratio", "Allocations"}}
	for i, c := range r.Contestants {
		table.Add(slices.Concat([]string{c.Name}, c.cells(serial[i], serial[0]), c.cells(parallel[i], parallel[0]), []string{fmt.Sprint(serial[i].Allocs)})...)
	}
	return table, nil
}

func (c Contestant) cells(own, first Figure) []string {
	met := c.Meets == nil || c.Meets(own, first)
	return []string{fmt.Sprintf("%.0f", own.Nanos), page.Judged(fmt.Sprintf("%.2f", own.Nanos/first.Nanos), met)}
}

func (r Race) medians(rounds int, bench func(Contestant, *testing.B)) ([]Figure, error) {
	nanos := make([][]float64, len(r.Contestants))
	figures := make([]Figure, len(r.Contestants))
	for range rounds {
		for i, c := range r.Contestants {
			failed := false
			result := testing.Benchmark(func(b *testing.B) {
				defer func() { failed = failed || b.Failed() }()
				bench(c, b)
			})
			if failed {
				return nil, fmt.Errorf("%s failed; go test ./cost says why", c.Name)
			}
			nanos[i] = append(nanos[i], float64(result.T)/float64(result.N))
			figures[i] = Figure{load.Quantile(nanos[i], 0.5), max(figures[i].Allocs, result.AllocsPerOp())}
		}
	}
	return figures, nil
}

// Report writes the page of the docs, given the table of every race by name.
func Report(path string, tables map[string]page.Table) error {
	return page.Write(path, reportLayout, tables)
}

func atMostHalf(own, first Figure) bool { return own.Nanos <= first.Nanos/2 }
