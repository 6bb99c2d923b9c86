package limiter

import (
	"math"
	"time"
)

const (
	throttleClasses = int(Critical)
	// rankBuckets is how finely the demand of one class is recorded.
	rankBuckets = 32

	// One in probeEvery calls beyond the cutoff is sent, to learn of a recovery.
	probeEvery = 100
	// spareCalls are added to each budget, so that a shed or two among a
	// handful of calls refuses nothing.
	spareCalls = 2
	// maxCut bounds the factor by which one round can lower what is sent, so
	// that a short stall of the server does not starve it afterwards.
	maxCut = 4
	// stallRounds in a row with sheds alone mean that the server accepts nothing.
	stallRounds = 2
)

// throttleClass numbers the priorities from 0, the last to be refused.
func throttleClass(p Priority) int { return int(Critical - p.orNormal()) }

type throttleReplies struct{ accepts, sheds float64 }

func (r throttleReplies) total() float64 { return r.accepts + r.sheds }

// A throttleBudget decides which calls fit in what the server can take. Every
// call has a position on one line, by class and then by rank. At the end of a
// round the budget is spent along that line on the demand seen lately, and the
// calls beyond the point where it runs out are refused in the next round.
// Each round weighs twice as much as the one before.
type throttleBudget struct {
	demand  [throttleClasses * rankBuckets]float64
	round   throttleReplies
	earlier throttleReplies
	span    time.Duration // of the earlier rounds, weighed alike
	sent    float64       // in this round

	cleanRounds, shedRounds int // in a row: without a shed, and without an accept

	cutoff float64
	share  float64
	beyond uint
}

func newThrottleBudget() *throttleBudget {
	return &throttleBudget{cutoff: math.Inf(1), share: 1}
}

// request records a call that comes so long into the round, and reports whether it fits.
func (b *throttleBudget) request(class int, rank uint8, elapsed time.Duration) bool {
	position := (float64(class) + min(1-float64(rank)/256, 1-1e-9)) * rankBuckets
	b.demand[int(position)]++
	// When demand falls the cutoff is out of date, so the round never sends
	// fewer calls than the server has been accepting.
	behind := (b.sent+spareCalls)*b.span.Seconds() < b.earlier.accepts*elapsed.Seconds()
	if position >= b.cutoff && !behind {
		if b.beyond++; b.beyond%probeEvery != 0 {
			return false
		}
	}
	b.sent++
	return true
}

func (b *throttleBudget) stalled() bool { return b.shedRounds >= stallRounds }

func (b *throttleBudget) endRound(ratio float64, elapsed time.Duration) {
	switch {
	case b.round.total() == 0:
	case b.round.sheds == 0:
		b.cleanRounds, b.shedRounds = b.cleanRounds+1, 0
	case b.round.accepts == 0:
		b.cleanRounds, b.shedRounds = 0, b.shedRounds+1
	default:
		b.cleanRounds, b.shedRounds = 0, 0
	}
	recent := throttleReplies{b.earlier.accepts + b.round.accepts, b.earlier.sheds + b.round.sheds}
	calls := ratio*recent.accepts + spareCalls
	// A server that shed nothing may have any amount of room, so find it fast.
	b.spend(math.Ldexp(calls, b.cleanRounds))

	b.round, b.earlier = throttleReplies{}, throttleReplies{recent.accepts / 2, recent.sheds / 2}
	b.sent, b.span = 0, (b.span+elapsed)/2
	for i := range b.demand {
		b.demand[i] /= 2
	}
}

// spend moves the cutoff to where the demand adds up to calls.
func (b *throttleBudget) spend(calls float64) {
	var total float64
	for _, demand := range &b.demand {
		total += demand
	}
	calls = max(calls, total*b.share/maxCut)
	b.cutoff, b.share = math.Inf(1), 1
	if calls >= total {
		return
	}
	b.share = calls / total
	for i, demand := range &b.demand {
		if calls < demand {
			b.cutoff = float64(i) + calls/demand
			return
		}
		calls -= demand
	}
}
