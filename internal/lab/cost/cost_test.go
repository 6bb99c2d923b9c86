package cost_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/internal/lab/cost"
)

// A contestant that refused calls would be timed on the wrong path.
func TestEveryContestantLetsHealthyCallsThrough(t *testing.T) {
	for _, race := range cost.Races() {
		for _, c := range race.Contestants {
			assert.NoError(t, c.Start(t)(), "%s: %s", race.Name, c.Name)
		}
	}
}

// BenchmarkRace runs the same races under go test, for profiling.
func BenchmarkRace(b *testing.B) {
	for _, race := range cost.Races() {
		for _, c := range race.Contestants {
			b.Run(race.Name+"/serial/"+c.Name, c.Serial)
			b.Run(race.Name+"/parallel/"+c.Name, c.Parallel)
		}
	}
}
