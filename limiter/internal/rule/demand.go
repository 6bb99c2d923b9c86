package rule

import "time"

// demand is the calls that a limit holds back.
type demand struct {
	// held is how many have been made to wait since then, which is at most a second ago.
	since, held float64
	waiting     float64

	lastHeld, refusingUntil float64
}

// Held notes that the limit made a call wait.
func (r *Rule) Held(now time.Duration) {
	r.advance(now)
	r.window.held, r.lastHeld = true, r.now
	if r.held++; r.now-r.since > 1 {
		r.since, r.held = (r.since+r.now)/2, r.held/2
	}
}

// Refused notes that a call which the limit held back was refused.
func (r *Rule) Refused(now time.Duration) { r.refusingUntil = seconds(now) + 1 }

func (r *Rule) refusing() bool { return r.now < r.refusingUntil }

// usualLoad reports whether about as many calls come as the route has been seen to serve, or fewer.
func (r *Rule) usualLoad() bool { return r.held < 1.2*max(r.best, r.base.rate)*(r.now-r.since) }

// servedShare is the share of its calls that the route has capacity for.
func (r *Rule) servedShare() float64 { return min(r.capacity*(r.now-r.since)/r.held, 1) }
