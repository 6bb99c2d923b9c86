package overload

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/internal/lab/load"
)

const ms = time.Millisecond

// scripted sums up a surge on a server of 1,000 calls a second. Outcome is
// given each call's time from the start of the surge, and its number.
func scripted(outcome func(at time.Duration, n int) load.Outcome) Result {
	s, _ := scenarioNamed(surge)
	var calls load.Samples
	for at := time.Duration(0); at < s.Length(); {
		calls = append(calls, load.Sample{Planned: at, Latency: ms, Outcome: outcome(at-s.Before, len(calls))})
		if s.Before <= at && at < s.end() {
			at += ms / 3
		} else {
			at += ms * 10 / 6
		}
	}
	return summarize(Cell{featured, spillway, s}, 1000, traffic{Work: calls}, arrivals{})
}

func shedsLate(at time.Duration, n int) load.Outcome {
	switch {
	case at < 0, at >= 8300*ms, n%3 == 0:
		return load.Served
	case at < 600*ms:
		return load.TimedOut
	default:
		return load.Refused
	}
}

func TestSummaryOfAServerThatShedsLate(t *testing.T) {
	r := scripted(shedsLate)
	assert.InDelta(t, 3, r.During.Offered, 0.01)
	assert.InDelta(t, 1, r.During.Goodput, 0.01)
	assert.InDelta(t, 0.05, r.During.TimedOut, 0.001)
	assert.Zero(t, r.Before.Shed)
	assert.InDelta(t, 630*ms, r.TakeHold, float64(10*ms))
	assert.InDelta(t, 290*ms, r.LetGo, float64(10*ms))
}

func TestSummaryOfAServerThatCollapses(t *testing.T) {
	r := scripted(func(at time.Duration, _ int) load.Outcome {
		if at < 0 {
			return load.Served
		}
		return load.TimedOut
	})
	assert.InDelta(t, 0, r.During.Goodput, 0.001)
	assert.Equal(t, never, r.TakeHold)
	assert.Equal(t, never, r.LetGo)
}

func TestReportMarksMissesAndRefusesTrials(t *testing.T) {
	store, docs := Store(t.TempDir()), t.TempDir()
	r := scripted(shedsLate)
	require.NoError(t, store.put(resultKey(featured, spillway, surge), r))
	require.NoError(t, Report(store, docs))
	text, err := os.ReadFile(filepath.Join(docs, "benchmarks", "overload.md"))
	require.NoError(t, err)
	assert.Contains(t, string(text), "% | 1.0 → 1.0 | 1.0 → 1.0 | **5%** ✗ |")

	r.Scenario.During = time.Second
	require.NoError(t, store.put(resultKey(featured, spillway, surge), r))
	assert.ErrorContains(t, Report(store, docs), "was not run as the plan has it")
}
