package rule

import (
	"cmp"
	"math"
	"math/bits"
)

const (
	minLimit = 2
	// jumpBoost errs on the high side of a guess, since only a full route shows its capacity.
	jumpBoost = 0.2
)

// control is the state of a limit in force.
type control struct {
	limit    float64
	capacity float64 // the best throughput since the last probe
	recent   float64 // a moving average of the throughput
	boost    float64 // extra room, doubled by each window that shows no queue
	favoured bool    // a lower class is limited on another route

	// held is how many calls the limit has made wait since then, which is at most a second ago.
	since, held             float64
	lastHeld, refusingUntil float64

	// After a cut, no window counts until the calls over the limit have drained,
	// and those that queued behind them have ended.
	draining              bool
	settleAt, settleEnded float64

	stall  bool // no call has ended since the limit was set
	failed bool // the last window timed out

	suspicion
	probe
}

func (r *Rule) impose(s state, limit float64) {
	r.state, r.detector = s, detector{}
	r.control = control{since: r.now, lastHeld: r.now, favoured: r.group.limits(r, r.now)}
	r.ceiling, r.nextProbe = maxDrift*r.base.latency, r.now
	if r.base.proven {
		r.nextProbe += probeEvery
	}
	r.cut(limit)
}

// jump sets the limit that the baseline gives for a guess at the capacity.
func (r *Rule) jump(s state, capacity float64) {
	r.impose(s, 0)
	r.capacity, r.boost = capacity, jumpBoost
	r.limit = r.target()
}

// backOff answers a window of timeouts. The route may hold what it needed when it
// last worked, and less each time that does not help.
func (r *Rule) backOff() {
	if r.state == limited {
		r.impose(limited, math.Ceil(max(r.limit/2, r.base.inFlight()/8, minLimit)))
	} else {
		capacity := max(r.pace.rate(), 1)
		r.base.latency = r.plausible(r.base.measured, capacity)
		r.jump(limited, capacity)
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
	surprise := w.latency() > 4*r.base.latency || r.base.proven && w.latency() > 1.5*r.base.latency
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

func (r *Rule) usualLoad() bool {
	return r.held < (r.now-r.since)*max(r.capacity, 1.2*r.base.rate)
}

func (r *Rule) lowestClass() int { return bits.TrailingZeros8(r.classes) }

// givingWay reports whether the route is busier than usual while a higher class is
// slow, which then explains any throughput that it loses.
func (r *Rule) givingWay() bool {
	return !r.usualLoad() && r.group.troubledAbove(r.lowestClass(), r.now)
}

// headroom is the latency to aim for, as a multiple of the baseline: enough of
// a queue to keep the bottleneck busy, and about 3 ms where that suffices. A
// favoured route tolerates more, so at a shared bottleneck the others give way.
func (r *Rule) headroom() float64 {
	h := 1 + min(max(0.003/r.base.latency, 0.05)+min(r.base.spread, 1)/5, 0.5)
	if r.favoured {
		return 4 * h
	}
	return h
}

// allowance is the limit for a route that needs so many calls to be saturated.
func (r *Rule) allowance(need float64) float64 { return max(need*r.headroom()+0.5, minLimit) }

func (r *Rule) target() float64 { return r.allowance(r.capacity * r.base.latency * (1 + r.boost)) }

// steer runs after each call that ends under a limit.
func (r *Rule) steer() {
	w := &r.window
	r.keepProbing()
	switch {
	case r.stall && w.count > w.timeouts, r.now-r.lastHeld > max(1, 8*r.base.latency) && r.inFlight < r.limit:
		r.lift()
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
		*w, r.classes = window{}, cmp.Or(done.classes, r.classes)
		switch {
		case r.probing:
			r.endProbe(&done)
		case !done.held:
		case r.state == trial:
			r.sentence(&done)
		default:
			r.adjust(&done)
		}
	}
}

func (r *Rule) drain(w *window) {
	r.group.limits(r, r.now)
	r.group.drain(r.now + 2*r.base.latency)
	switch {
	case r.inFlight < r.inForce(r.now):
		r.draining, r.stretch = false, window{}
		r.settle()
	case w.count >= 8 && w.started > w.count/2 && w.length > 10*w.latency() && !w.failing():
		// The limit is not being enforced, and the route is steady without it.
		r.lift()
	}
}

func (r *Rule) settle() {
	r.settleAt, r.settleEnded = r.now+r.base.latency, r.started+r.inFlight/4
	r.window = window{}
}

// enough reports whether w gives the latency to about a tenth, or for a routine probe a twentieth.
func (r *Rule) enough(w *window) bool {
	if w.count < 4 || w.length < max(w.latency(), 0.01) {
		return false
	}
	spread := max(r.base.spread, w.spread())
	samples := 100 * min(spread*spread, 1.5)
	if r.probing && !r.doubt {
		samples *= 3
	}
	return w.count >= max(samples, min(24, 3*r.limit)) || w.length >= max(1, 4*w.latency())
}

// adjust moves the limit after a window in which it made calls wait.
func (r *Rule) adjust(w *window) {
	r.favoured = r.group.limits(r, r.now)
	rate, slowdown, headroom := w.throughput(), w.latency()/r.base.latency, r.headroom()
	if r.recent == 0 {
		r.recent = rate
	}
	r.recent += 0.3 * (rate - r.recent)
	r.capacity = max(r.capacity, r.recent)

	queueless := slowdown < (1+headroom)/2
	betterOff := r.group.betterOff(r, r.recent*(r.now-r.since)/r.held, r.now)
	switch {
	case betterOff && !queueless:
		// If the bottleneck is shared, this evens out the shares. If not, it only trims the queue.
		r.capacity = 0.9 * min(r.recent, rate)
		r.recent, r.boost = r.capacity, 0
	case betterOff:
		r.capacity, r.boost = max(r.capacity, rate), 0
	case queueless:
		r.capacity, r.boost = max(r.capacity, rate*(1-w.noise())), min(max(2*r.boost, 0.08), 1)
		if r.failed {
			r.capacity = max(r.capacity, r.base.rate)
		}
	default:
		r.boost = 0
	}
	r.failed = false

	expected := max(headroom, r.limit/(r.capacity*r.base.latency)) // a small limit overshoots
	if r.group.alone(r.now) {
		expected = min(expected, 2*headroom)
	}
	slowdown = min(slowdown, w.inFlight()/r.recent/r.base.latency) // one slow window is no cause
	doubt := slowdown > headroom && r.recent < r.capacity*(0.88-2*w.noise()) || slowdown > expected*(1.2+2*w.noise())
	// A probe costs throughput, so it is only for a route that is turning calls away.
	refusing := r.now < r.refusingUntil
	switch {
	case doubt && !refusing && r.usualLoad():
		r.lift() // the load is as usual, and the limit may be the only thing amiss
	case (doubt || refusing && !queueless && !r.usualLoad() && r.now >= r.nextProbe) && r.group.rested(r.now):
		r.doubt = doubt
		r.startProbe(w.inFlight(), w.inFlight()/r.recent)
	default:
		r.limit = r.target()
	}
}
