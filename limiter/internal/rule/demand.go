package rule

import (
	"math"
	"time"
)

// demand is the calls that a limit holds back.
type demand struct {
	// held is how many have been made to wait since then, which is at most a second ago.
	since, held float64
	waiting     float64

	lastHeld, refusingUntil float64

	onset onset
}

// Held notes that the limit made a call wait.
func (r *Rule) Held(now time.Duration) {
	r.advance(now)
	r.window.held, r.lastHeld = true, r.now
	if r.held++; r.now-r.since > 1 {
		r.since, r.held = (r.since+r.now)/2, r.held/2
	}
	if r.onset.over(r.now) {
		r.clear() // it was a burst, which gets through soonest with no probe in its way
	}
}

// Refused notes that a call which the limit held back was refused.
func (r *Rule) Refused(now time.Duration) { r.refusingUntil = seconds(now) + 1 }

func (r *Rule) refusing() bool { return r.now < r.refusingUntil }

// usualLoad reports whether about as many calls come as the route has been seen to serve, or fewer.
func (r *Rule) usualLoad() bool { return r.held < 1.2*max(r.best, r.base.rate)*(r.now-r.since) }

// servedShare is the share of its calls that the route has capacity for.
func (r *Rule) servedShare() float64 { return min(r.capacity*(r.now-r.since)/r.held, 1) }

// An onset watches the first moments of a surge, to see whether it is only a burst.
type onset struct {
	until, usualRate float64
	// The calls held since the start of a stretch, and how many stretches in a
	// row have had no more than usual.
	from, held float64
	calm       int
}

func (o *onset) merge(other onset, rate float64) {
	o.until, o.usualRate, o.from = max(o.until, other.until), o.usualRate+rate, max(o.from, other.from)
}

// over counts a call that was held, and reports whether the surge has ended.
func (o *onset) over(now float64) bool {
	usual := (now - o.from) * o.usualRate
	if o.held++; now > o.until {
		o.calm = 0
	} else if now-o.from >= 0.03 && usual >= 3 {
		if o.calm++; o.held > 1.25*usual+1.5*math.Sqrt(usual) {
			o.calm = 0
		}
		o.from, o.held = now, 0
	}
	return o.calm >= 2
}
