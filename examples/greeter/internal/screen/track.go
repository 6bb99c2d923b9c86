package screen

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// An Outcome is how a call ended.
type Outcome int

// The outcomes. Replaced is a call that reached the server, failed, and was
// answered by a fallback; Spared is one that a fallback answered without asking.
const (
	Served Outcome = iota
	Replaced
	Spared
	Refused
	Failed
	outcomes
)

var looks = [outcomes]struct {
	name, terminal, plain string
	tone                  Tone
}{
	Served:   {"served", "●", ".", Good},
	Replaced: {"fell back", "●", "f", Wary},
	Spared:   {"spared", "○", "o", Calm},
	Refused:  {"refused", "○", "r", Wary},
	Failed:   {"failed", "×", "X", Bad},
}

func (o Outcome) String() string { return looks[o].name }

// Key returns the mark of an outcome with what it means.
func (s *Screen) Key(o Outcome, meaning string) string {
	return "  " + s.mark(o) + " " + s.Paint(Faint, looks[o].name+": "+meaning)
}

func (s *Screen) mark(o Outcome) string {
	return s.Paint(looks[o].tone, s.either(looks[o].terminal, looks[o].plain))
}

// A Call is one finished call.
type Call struct {
	Outcome Outcome
	Took    time.Duration
	// Text is the reply or the error.
	Text string
}

// Calls is a run of calls, in order.
type Calls []Call

// With returns the calls that had an outcome.
func (c Calls) With(o Outcome) Calls {
	return slices.DeleteFunc(slices.Clone(c), func(call Call) bool { return call.Outcome != o })
}

// Median returns the time that the middle call took, or zero if there is none.
func (c Calls) Median() time.Duration {
	if len(c) == 0 {
		return 0
	}
	return slices.SortedFunc(slices.Values(c), func(a, b Call) int { return cmp.Compare(a.Took, b.Took) })[len(c)/2].Took
}

// TrackLength is how many calls fit on a track.
const TrackLength = 30

// Track returns a line with a mark for each call, then the time and the text of
// the last.
func (s *Screen) Track(name string, calls Calls) string {
	var marks strings.Builder
	for _, call := range calls {
		marks.WriteString(s.mark(call.Outcome))
	}
	line := fmt.Sprintf("%s%-11s%s%*s", Margin, name, &marks, TrackLength-len(calls), "")
	if len(calls) == 0 {
		return line
	}
	last := calls[len(calls)-1]
	return line + s.Paint(Faint, fmt.Sprintf("%8s  ", Brief(last.Took))) + s.Paint(looks[last.Outcome].tone, last.Text)
}

// Brief writes a duration with no more digits than anyone reads.
func Brief(d time.Duration) string {
	switch {
	case d >= time.Second:
		return fmt.Sprintf("%.1fs", d.Seconds())
	case d >= 10*time.Millisecond:
		return fmt.Sprintf("%dms", d.Milliseconds())
	case d >= time.Millisecond:
		return fmt.Sprintf("%.1fms", d.Seconds()*1000)
	default:
		return fmt.Sprintf("%.2fms", d.Seconds()*1000)
	}
}
