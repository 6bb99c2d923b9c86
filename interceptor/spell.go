package interceptor

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/breaker"
)

// spellQuiet is how long a policy must refuse nothing for its spell to be over.
const spellQuiet = 5 * time.Second

// A spell turns a policy's refusals into two events: one at the first, and one
// when they have stopped.
type spell struct {
	last atomic.Int64 // the Instant of the latest refusal, or zero between spells
}

func (s *spell) lasts() bool { return s.last.Load() != 0 }

// begins notes a refusal, and reports whether it is the first of a spell.
func (s *spell) begins(now breaker.Instant) bool { return s.last.Swap(int64(now)) == 0 }

// ends reports, once for each spell, that it is over.
func (s *spell) ends(now breaker.Instant) bool {
	last := s.last.Load()
	return last != 0 && now.Sub(breaker.Instant(last)) >= spellQuiet && s.last.CompareAndSwap(last, 0)
}

// spellStart is the event for the first refusal of a spell.
func spellStart(policy Policy, state State, why string) Event {
	return Event{Time: time.Now(), Policy: policy, From: StatePassing, To: state, Why: why, Level: slog.LevelWarn}
}

// spellEnd is the event for a spell that is over.
func spellEnd(policy Policy, state State) Event {
	return Event{Time: time.Now(), Policy: policy, From: state, To: StatePassing, Why: "no call refused for " + spellQuiet.String()}
}
