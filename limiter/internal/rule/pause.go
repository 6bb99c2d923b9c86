package rule

import "math"

const (
	// A surge is paused at growth times the usual calls in flight, and a few more for chance.
	growth, chance = 3, 12
	// copedFor is how long it takes to forget most of a surge that did no harm.
	copedFor = 600
)

// A surge is paused for one latency, which is how long it takes to see whether
// the route has room for it. Calls let in meanwhile might only join a queue from
// which none can be called back.
type surge struct {
	// When the calls in flight were last as usual, and how many had started by then.
	calmAt, calmStarted float64
	swelling            bool // more calls have started since then than chance explains
	// The calls in flight that the route has lately shown room for.
	coped, copedAt float64
	// cleared is the calls in flight when a limit was found needless, until the
	// route is as usual again.
	cleared float64

	step      float64 // the factor by which the limit grows if there is room
	overruled float64 // the old baseline, if the pause follows a probe that found no queue
}

// Pausing reports whether the limit is only a precaution, which must cost no call.
func (r *Rule) Pausing() bool {
	return r.state == paused && r.overruled == 0 && r.window.length < 2*r.base.latency+0.005
}

// watchStarts pauses a surge on a route whose latency is known.
func (r *Rule) watchStarts() {
	b, usual := &r.base, r.base.inFlight()
	if r.inFlight <= usual+1 {
		r.calmAt, r.calmStarted, r.swelling = r.now, r.started, false
		return
	}
	r.swelling = b.settled && r.cleared == 0 && b.surged(r.started-r.calmStarted, r.now-r.calmAt)
	if r.swelling && r.inFlight >= growth*usual+chance && r.inFlight >= r.copedWith() {
		r.pause(r.inFlight)
		r.onset = onset{until: r.now + max(0.3, 6*b.latency), usualRate: b.rate, from: r.now}
	}
}

func (r *Rule) pause(limit float64) {
	r.enter(paused, limit)
	r.step = growth
}

// reviewPause compares the calls that have ended in the pause with those that
// would have, had none queued.
func (r *Rule) reviewPause() {
	w, b := &r.window, &r.base
	if w.length < max(b.latency, 0.002) {
		return
	}
	ended, usual, expected := w.ended(), w.length*b.rate, w.area/b.latency/(1+b.noise())
	if r.outranks() {
		expected /= favouredHeadroom
	}
	room, overdue := ended >= 0.75*expected, w.length > max(8*b.latency, 0.04)
	alone := r.overruled > 0 || r.others.surging.all() == 0 || r.groupSlower(w) // or else it may be in the queue of the others

	switch {
	case r.crowdedOut(w):
		r.confine(w.served())
	case room:
		r.grow()
	case w.length < b.latency*(1.1+min(b.spread, 0.5)), r.overruled > 0 && w.length < 2*b.latency: // they may yet end in a clump
	case w.inFlight() < r.limit/2, // the surge is over
		w.length > max(2*b.latency, 0.02) && ended+1.5 < usual/2 && alone, // saturation does not lower the throughput
		overdue && (w.count < 4 && alone || r.inFlight < r.limit-1):
		r.clear()
	// A throughput no higher than usual may be that of slower calls, so it takes longer to believe.
	case w.count >= 8 && (ended > 1.3*usual || ended > r.limit) && expected-ended > 3*math.Sqrt(expected),
		w.count >= 2 && ended > 0.75*usual && r.groupProbing() && expected-ended > 2*math.Sqrt(expected),
		overdue:
		if r.overruled > 0 { // the route was not only slower after all
			b.latency = min(b.latency, r.overruled)
		}
		r.suspect(max(w.served(), b.rate/2), *w)
	}
}

// grow lets in more of a surge that there was room for, or all of it.
func (r *Rule) grow() {
	wanted := r.inFlight + r.waiting
	r.coped, r.copedAt = max(r.copedWith(), 1.5*max(r.limit, wanted)), r.now
	if wanted <= 1.25*r.limit {
		r.lift()
		return
	}
	r.limit, r.step, r.window = min(wanted, r.step*r.limit), 2*r.step, window{}
}

func (r *Rule) copedWith() float64 { return r.coped * math.Exp((r.copedAt-r.now)/copedFor) }

// clear lifts the limit of a route that is slow, but not from a surge that goes on.
func (r *Rule) clear() {
	r.cleared = r.inFlight + r.waiting + 1
	r.lift()
}
