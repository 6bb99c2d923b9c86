package rule

import (
	"cmp"
	"math"
	"math/bits"
)

const minLimit = 2

// control is the state of a limit in force.
type control struct {
	limit    float64
	capacity float64 // the best throughput since the last probe
	recent   float64 // a moving average of the throughput
	boost    float64 // extra room, doubled by each window that shows no queue
	favoured bool    // a lower class is limited on another route
	lastHeld float64

	// After a cut, no window counts until the calls over the limit have drained,
	// and those that queued behind them have ended.
	draining              bool
	settleAt, settleEnded float64

	// guess is the capacity that a jump assumed, until a window has borne it out.
	guess  float64
	hasty  bool // the jump was for a surge, with no probe before it
	stall  bool // no call has ended since the limit was set
	failed bool // the last window timed out

	probe
}

func (r *Rule) impose(s state, limit float64) {
	r.state, r.detector = s, detector{}
	r.control = control{lastHeld: r.now, favoured: r.group.limits(r, r.lowestClass(), r.now)}
	r.ceiling, r.nextProbe = maxDrift*r.base.latency, r.now
	if r.base.proven {
		r.nextProbe += probeEvery
	}
	r.cut(limit)
}

// jump sets the limit that the baseline gives for a first guess at the capacity.
// It errs high, since only a full route shows its capacity.
func (r *Rule) jump(capacity float64) {
	if !r.base.settled { // the first calls to end may be far quicker than the rest
		r.base.latency = max(r.base.latency, r.inFlight/capacity/24)
	}
	r.impose(limited, 0)
	r.capacity, r.guess, r.boost = capacity, capacity, 0.2
	r.limit = r.target()
}

// backOff answers a window of timeouts. The route may hold what it needed when it
// last worked, and less each time that does not help.
func (r *Rule) backOff() {
	if r.state == limited {
		r.impose(limited, math.Ceil(max(r.limit/2, r.base.inFlight()/8, minLimit)))
	} else {
		r.jump(max(r.pace.rate(), 1))
	}
	r.failed = true
}

func (r *Rule) lift() {
	r.state, r.window, r.control = free, window{}, control{}
	r.base.block, r.base.previous = window{}, window{}
}

// rebase takes the latency of w, which was too high for the limit, as the baseline.
// If that is a surprise the route may be only slower, so the limit is lifted.
func (r *Rule) rebase(w *window) {
	surprise := r.state == trial || w.latency() > 4*r.base.latency || r.base.proven && w.latency() > 1.5*r.base.latency
	r.base.replace(w)
	r.base.proven = false
	if surprise {
		r.base.rate = max(r.capacity, w.throughput())
		r.lift()
		return
	}
	r.ceiling = maxDrift * r.base.latency
	r.cut(r.target())
}

func (r *Rule) cut(limit float64) {
	r.limit, r.draining, r.boost, r.recent = limit, true, 0, 0
	r.window = window{}
}

func (r *Rule) lowestClass() int { return bits.TrailingZeros8(r.classes | r.window.classes) }

// headroom is the latency to aim for, as a multiple of the baseline: enough of
// a queue to keep the bottleneck busy, and about 5 ms where that suffices. A
// favoured route tolerates more, so at a shared bottleneck the others give way.
func (r *Rule) headroom() float64 {
	h := 1 + min(max(0.005/r.base.latency, 0.06), 0.5)
	if r.favoured {
		return 4 * h
	}
	return h
}

func (r *Rule) target() float64 {
	return max(r.capacity*r.base.latency*r.headroom()*(1+r.boost)+0.5, minLimit)
}

// steer runs after each call that ends under a limit.
func (r *Rule) steer() {
	w := &r.window
	r.keepProbing()
	switch {
	case r.stall && w.count > w.timeouts, r.now-r.lastHeld > max(1, 8*r.base.latency) && r.inFlight < r.limit:
		r.lift()
	case r.starved():
	case r.draining:
		r.drain(w)
	case r.now < r.settleAt || r.started-r.inFlight <= r.settleEnded:
		*w = window{}
	case w.count >= 8 && w.failing():
		r.backOff()
	case !r.probing && r.group.probing(r.now):
		r.settle()
	case r.enough(w):
		done := *w
		*w, r.classes = window{}, done.classes
		switch {
		case r.probing:
			r.endProbe(&done)
		case !done.held:
		case r.state == limited:
			r.adjust(&done)
		case r.group.rested(r.now):
			r.startProbe(done.inFlight(), done.latency())
		}
	}
}

func (r *Rule) drain(w *window) {
	r.group.limits(r, r.lowestClass(), r.now)
	if r.guess > 0 && w.count >= 8 && w.timeouts == 0 && w.length >= r.base.latency {
		r.capacity = w.served() // the route is full, so this is no guess
		r.limit = r.target()
	}
	switch {
	case r.inFlight < r.inForce(r.now):
		r.draining, r.hasty = false, false
		r.settle()
	case w.count >= 8 && w.failing() && r.state == trial:
		r.backOff()
	case w.count >= 8 && w.started > w.count/2 && w.length > 10*w.latency():
		// The limit is not being enforced, and the route is steady without it.
		r.lift()
	}
}

// starved lifts a limit whose drain has stopped. The calls over it were not in a
// queue, which would keep moving, but are of a slower kind than the baseline knows.
func (r *Rule) starved() bool {
	w := &r.window
	usual := w.length * min(r.guess, cmp.Or(r.base.rate, r.guess))
	if !r.hasty || !r.draining || w.length < 3*r.base.due() || usual < 12 || w.count > usual/4 {
		return false
	}
	r.base = baseline{}
	r.lift()
	return true
}

func (r *Rule) settle() {
	r.settleAt, r.settleEnded = r.now+r.base.latency, r.started+r.inFlight/4
	r.window = window{}
}

// enough reports whether w gives the latency to about a tenth, or for a probe a twentieth.
func (r *Rule) enough(w *window) bool {
	if w.count < 4 || w.length < max(w.latency(), 0.01) {
		return false
	}
	spread := max(r.base.spread, w.spread())
	samples := 100 * min(spread*spread, 1.5)
	if r.probing {
		samples *= 3
	}
	return w.count >= max(samples, min(24, 3*r.limit)) || w.length >= max(1, 4*w.latency())
}

// adjust moves the limit after a window in which it made calls wait.
func (r *Rule) adjust(w *window) {
	r.favoured = r.group.limits(r, r.lowestClass(), r.now)
	rate, slowdown, headroom := w.throughput(), w.latency()/r.base.latency, r.headroom()
	if guess := r.guess; guess > 0 {
		r.guess = 0
		if (rate < 0.4*guess || rate < 0.75*guess && !r.base.settled) && slowdown > 1.25*headroom && r.group.alone(r.now) {
			r.capacity = guess
			r.rebase(w) // the cut took the throughput and left the latency
			return
		}
		r.capacity = rate
	}
	if r.recent == 0 {
		r.recent = rate
	}
	r.recent += 0.3 * (rate - r.recent)
	r.capacity = max(r.capacity, r.recent)

	queueless := slowdown < (1+headroom)/2
	if queueless {
		r.capacity, r.boost = max(r.capacity, rate), min(max(2*r.boost, 0.08), 1)
		if r.failed {
			r.capacity = max(r.capacity, r.base.rate)
		}
	} else {
		r.boost = 0
	}
	r.failed = false

	expected := max(headroom, r.limit/(r.capacity*r.base.latency))
	doubt := slowdown > headroom && r.recent < r.capacity*(0.88-w.noise()) || slowdown > expected*(1.2+2*w.noise())
	if (doubt || !queueless && r.now >= r.nextProbe) && r.group.rested(r.now) {
		r.doubt = doubt
		r.startProbe(w.inFlight(), w.inFlight()/r.recent)
		return
	}
	r.limit = r.target()
}
