package rule

import (
	"cmp"
	"math"
)

const (
	// The queue to aim for inside the bottleneck, to keep that busy: leastSlack, or
	// this share of the latency.
	leastSlack, slackShare = 0.003, 0.05
	// A route that a lower class must give way to tolerates so many times its latency.
	favouredHeadroom = 3
	// The bounds of a route's favour.
	leastFavour, mostFavour = 0.25, 6
	// leastBoost is the extra room after one window that shows no queue.
	leastBoost = 0.08
)

// control is the state of a limit that follows the capacity.
type control struct {
	capacity float64 // a moving average of the throughput
	best     float64 // the highest capacity since the last probe
	lastRate float64 // the throughput of the last window
	boost    float64 // extra room, doubled by each window that shows no queue
	favour   float64 // a factor on the queue that it tolerates, by which routes settle their shares
	share    float64 // of its calls that it has capacity for, or zero if that is about all
	room     float64 // the most that the processor has room for
	// unused is how much of the limit has gone unused lately. By it, a whole number
	// of calls averages out at a limit with a fraction.
	unused float64

	confirmed bool // a probe, or plainer evidence, has shown a queue
	failed    bool // the last window timed out

	transition
	probe
}

// impose sets the limit for a guess at the capacity.
func (r *Rule) impose(capacity float64) {
	r.enter(limited, 0)
	capacity = max(capacity, 1e-3)
	r.capacity, r.best, r.favour, r.room = capacity, capacity, 1, math.Inf(1)
	r.nextProbe, r.coped = r.now, 0
	r.change(r.target())
}

// confine is impose, on evidence that needs no probe to confirm it.
func (r *Rule) confine(capacity float64) {
	r.impose(capacity)
	r.confirmed = true
}

// headroom is the latency to aim for, as a multiple of the baseline. It must
// exceed the error in that, or the limit would shrink for ever.
func (r *Rule) headroom() float64 {
	if r.outranks() {
		return favouredHeadroom
	}
	b := &r.base
	slack := max(leastSlack/b.latency, slackShare)
	own := min(slack, 0.5) + min(0.04*b.spread+2*b.noise(), 0.5)
	// A quick route must be able to stand in the queue that a slow one makes.
	return 1 + min(r.favour, 1)*own + max(r.favour-1, 0)*slack
}

func (r *Rule) target() float64 {
	return max(min(r.capacity*r.base.latency*r.headroom()*(1+r.boost), r.room), 1)
}

// reviewLimit finds calls that are slower than the baseline knows, without waiting for them.
func (r *Rule) reviewLimit() {
	switch due, surging := max(1, 2*r.base.due()), r.others.surging.all() > 0; {
	case r.now-r.progress <= due: // a queue keeps moving
		r.reviewProbe()
	case r.failed, surging && r.probeStart-r.progress > due: // the calls of a pause fared no better
		r.stick(r.limit)
	case surging: // all that have waited meanwhile would swamp the others
		r.pause(r.inFlight + growth*r.base.inFlight() + chance)
	default:
		r.lift()
	}
}

// patience is how long a limit outlasts the last call that it held back.
func (r *Rule) patience() float64 { return max(1, 8*r.base.latency) }

// steer runs after each call that ends under a limit.
func (r *Rule) steer() {
	switch w := &r.window; {
	case r.now-r.lastHeld > r.patience() && r.inFlight < r.limit, r.subsided():
		r.lift()
	case r.reviewVigil(), r.reviewProbe(), r.inTransition():
	case w.count >= 8 && r.failing(w):
		r.backOff(w)
	case !r.enough(w):
	case r.phase == measuring:
		r.endProbe(r.find(w))
	case r.phase == steady && w.held:
		r.adjust(r.nextWindow())
	default:
		r.nextWindow()
	}
}

// enough reports whether w gives the latency to about a tenth. A routine probe
// wants a twentieth, and one that is in a hurry makes do with a sixth.
func (r *Rule) enough(w *window) bool {
	length, spread := max(w.latency(), 0.01), max(r.base.spread, w.spread())
	samples := 100 * min(spread*spread, 1.5)
	switch {
	case r.phase != measuring:
		samples = min(samples, 8*r.limit) // a small limit moves by no more than a call or two
	case !w.balanced() && w.length < 3*length:
		return false
	case r.doubt || r.deeper || !r.leading:
		samples, length = samples/3, length*min(1.5*spread, 1)
	default:
		samples *= 3
	}
	return w.count >= 4 && w.length >= length &&
		(w.count >= max(samples, min(24, 3*r.limit)) || w.length >= max(1, 4*w.latency()))
}

// adjust moves the limit after a window in which it made calls wait.
func (r *Rule) adjust(w *window) {
	slowdown, headroom := w.latency()/r.base.latency, r.headroom()
	queueless, farOff := slowdown < (1+headroom)/2, slowdown > 1.5*headroom
	r.trackCapacity(w, queueless, farOff)
	r.makeRoom(w)
	r.confirmed = r.confirmed || slowdown < headroom // the limit has brought the latency back

	// If cuts cost throughput and do not bring the latency down, the baseline may be too low.
	doubt := slowdown > headroom && (r.capacity < r.best*(0.88-w.noise()) || r.limit == 1 || !r.base.settled)
	// A routine probe costs throughput, so it is only for a route that is turning calls away.
	routine := r.now >= r.nextProbe && r.refusing() && !queueless && !r.usualLoad()
	switch {
	case doubt && !r.refusing() && r.usualLoad():
		r.lift() // the limit may be the only thing amiss
	case (doubt || routine) && r.now >= r.others.restUntil, doubt && r.capacity < r.best/2:
		r.lead(w.inFlight(), doubt || farOff, w)
	case r.target() > 1.25*r.limit+1: // until the new calls end, the old ones' latency would flatter it
		r.change(r.target())
	default:
		r.limit = r.target()
	}
}

func (r *Rule) trackCapacity(w *window, queueless, farOff bool) {
	rate, gain := w.throughput(), 0.4
	if w.inFlight() < 0.6*r.limit { // the route was idle for some of it
		rate = min(r.capacity, r.limit/w.latency())
	}
	if farOff {
		gain = 0.8
	}
	r.capacity += gain * (max(rate, cmp.Or(r.lastRate, r.capacity)) - r.capacity) // one slow window is no cause
	if queueless {
		r.capacity, r.boost = max(r.capacity, rate*(1-w.noise())), min(max(2*r.boost, leastBoost, 0.3/r.limit), 2)
	} else {
		r.boost = 0
	}
	r.lastRate, r.failed = rate, false
	r.weighShare()
	if r.best = max(r.best, r.capacity); r.favour < 0.8 { // it is meant to lose throughput
		r.best = r.capacity
	}
	r.base.rate += 0.05 * (0.9*r.capacity - r.base.rate)
}
