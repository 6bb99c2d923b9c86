package rule

import (
	"math"
	"math/bits"
)

// control is the state of a limit in force.
type control struct {
	limit    float64
	capacity float64 // the best throughput since the last probe
	recent   float64 // a moving average of the throughput
	boost    float64 // extra room, doubled by each window that shows no queue
	favoured bool    // a lower class is limited on another route
	lastHeld float64

	// After a cut, no window counts until the calls over the limit have drained
	// and those that queued behind them have ended.
	draining bool
	settleAt float64
	recount  bool // the capacity is a first guess, to be counted during the drain
	stall    bool // no call has ended since the limit was set
	failed   bool // the last window timed out

	probe
}

func (r *Rule) impose(s state, limit float64) {
	r.state, r.episode = s, episode{}
	r.control = control{capacity: r.capacity, lastHeld: r.now}
	r.nextProbe = r.now + probeEvery
	if !r.base.settled {
		r.nextProbe = r.now
	}
	r.cut(limit)
}

func (r *Rule) lift() {
	r.state, r.window = free, window{}
	r.base.block, r.base.previous = window{}, window{}
}

func (r *Rule) cut(limit float64) {
	r.limit, r.draining, r.boost, r.recent = limit, true, 0, 0
	r.window = window{}
}

// headroom is the latency to aim for, as a multiple of the baseline: enough of
// a queue to keep the bottleneck busy, and about 5 ms where that suffices. A
// favoured route tolerates more, so at a shared bottleneck the others give way.
func (r *Rule) headroom() float64 {
	h := 1 + min(max(0.005/r.base.latency, 0.06), 0.5)
	if r.favoured {
		return 2 * h
	}
	return h
}

func (r *Rule) target() float64 {
	return max(r.capacity*r.base.latency*r.headroom()*(1+r.boost)+0.5, 2)
}

// steer runs after each call that ends under a limit.
func (r *Rule) steer() {
	w := &r.window
	r.keepProbing()
	switch {
	case r.stall && w.count > w.timeouts, r.now-r.lastHeld > max(1, 8*r.base.latency) && r.inFlight < r.limit:
		r.lift()
	case w.count >= 8 && w.failing() && !r.draining:
		r.backOff(w)
	case r.draining:
		r.drain(w)
	case !r.probing && r.group.probing(r.now):
		r.settleAt = r.now + 2*r.base.latency
		*w = window{}
	case r.now < r.settleAt:
		*w = window{}
	case r.enough(w):
		done := *w
		*w = window{}
		if r.probing {
			r.endProbe(&done)
		} else {
			r.adjust(&done)
		}
	}
}

func (r *Rule) drain(w *window) {
	if r.recount && w.count-w.timeouts >= 8 && w.length >= r.base.latency {
		r.capacity = w.served()
		r.limit = r.target()
	}
	switch {
	case r.inFlight < r.inForce(r.now):
		r.draining, r.recount = false, false
		r.settleAt = r.now + max(r.base.latency, r.probeLatency)
		*w = window{}
	case w.count >= 8 && w.failing() && r.state == trial:
		r.backOff(w)
	case w.count >= 8 && w.length > 10*w.latency():
		// The limit is not being enforced, and the route is steady without it.
		r.lift()
	}
}

// enough reports whether w gives the latency to about a tenth.
func (r *Rule) enough(w *window) bool {
	if w.count < 4 || w.length < max(w.latency(), 0.01) {
		return false
	}
	spread := max(r.base.spread, w.spread())
	return w.count >= min(max(100*spread*spread, 8), 200) || w.length >= max(1, 4*w.latency())
}

// adjust moves the limit after a window without a probe.
func (r *Rule) adjust(w *window) {
	if !w.held {
		return
	}
	r.favoured = r.group.limits(bits.TrailingZeros8(w.classes), r.now)
	rate := w.throughput()
	if r.recent == 0 {
		r.recent = rate
	}
	r.recent += 0.3 * (rate - r.recent)
	r.capacity = max(r.capacity, r.recent)

	slowdown := w.latency() / r.base.latency
	queueless := slowdown < (1+r.headroom())/2
	switch {
	case queueless && r.failed:
		r.capacity, r.boost = max(rate, r.base.rate), 0.5
	case queueless:
		r.capacity = max(r.capacity, rate)
		r.boost = min(max(2*r.boost, 0.05), 1)
	default:
		r.boost = 0
	}
	r.failed = false

	doubt := slowdown > r.headroom() && r.recent < r.capacity*(0.9-w.noise()) || slowdown > 1.5*r.headroom()+1/r.limit
	if (doubt || !queueless && r.now >= r.nextProbe) && r.mayProbe() {
		r.startProbe(w.inFlight(), w.latency())
		return
	}
	r.limit = r.target()
}

// backOff answers a window of timeouts. The route may hold what it needed when
// it was well, and less each time that does not help.
func (r *Rule) backOff(w *window) {
	usual := r.base.inFlight()
	limit := max(usual, w.served()*r.base.latency) * r.headroom()
	if r.state == limited {
		limit = min(limit, r.limit/2)
	}
	r.capacity = 0
	r.impose(limited, math.Ceil(max(limit, usual/8, 2)))
	r.failed = true
}
