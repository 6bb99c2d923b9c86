package rule

import "math"

const (
	// A probe aims at this share of what the route needs to be saturated, but
	// keeps at least leastShare of the calls in flight.
	probeShare, leastShare = 0.7, 1.0 / 3
	// probeEvery is the least time between routine probes.
	probeEvery = 3
)

type phase uint8

const (
	steady    phase = iota
	measuring       // the limit is cut
	measured        // and stays so until the other routes have measured too
)

// A probe finds out whether a route's latency depends on its calls in flight.
type probe struct {
	phase   phase
	leading bool // this route asked for it
	doubt   bool // and did so because its latency was too high
	deeper  bool // the last one left a queue, and no better baseline is known

	probeStart       float64
	entry, entryLoad float64 // the calls in flight before the cut: the route's, and the group's
	crowd            window  // the calls from before the cut until it had drained
	crowdFailed      bool    // and they were timing out
	nextProbe        float64
}

// suspect sets a limit that a probe has yet to confirm.
func (r *Rule) suspect(capacity float64, evidence window) {
	r.impose(capacity)
	r.lead(r.inFlight, true, &evidence)
}

func (r *Rule) lead(inFlight float64, doubt bool, before *window) {
	r.startProbe(inFlight, before)
	r.leading, r.doubt = true, doubt
	r.exchange()
}

func (r *Rule) startProbe(inFlight float64, before *window) {
	r.probe = probe{
		phase: measuring, deeper: r.deeper, nextProbe: r.nextProbe,
		probeStart: r.now, entry: inFlight, entryLoad: r.groupLoad(), crowd: *before,
	}
	limit := leastShare * inFlight
	if !r.deeper {
		limit = max(limit, probeShare*min(r.capacity*r.base.latency, inFlight))
	}
	r.boost = 0
	r.change(limit)
}

// turnover is how long the calls in flight before the cut take to end, if they queue.
func (r *Rule) turnover() float64 { return r.entry / r.capacity }

// reviewProbe keeps the route in step with the probes of its group, and reports
// whether it changed the limit.
func (r *Rule) reviewProbe() bool {
	switch probing := r.groupProbing(); {
	case r.doubt && !r.confirmed && r.sluggish():
		r.endProbe(finding{unmoved, max(r.crowd.occupancy(), r.crowd.sum/max(r.crowd.count, 1)), 0})
	case r.leading:
		r.entryLoad = max(r.entryLoad, r.groupLoad())
		return false
	case r.phase != steady && !probing:
		r.phase = steady
		r.change(r.target())
	case r.phase == measured && r.others.deepenedAt > r.probeStart && r.base.guessed():
		r.deeper = true
		r.startProbe(r.limit, &r.last)
	case r.phase == steady && probing && !r.outranks() && !r.failed && r.base.latency*r.headroom() > r.others.probeLatency/8:
		if r.startProbe(r.limit, &r.last); !r.base.guessed() { // it may not have time to measure, so it leads the next
			r.nextProbe = max(r.nextProbe, r.now+probeEvery)
		}
	default:
		return false
	}
	return true
}

// awaitsOthers reports whether a probe would still see the queue of other routes:
// the group's load has not fallen half as much as this one's.
func (r *Rule) awaitsOthers() bool {
	return r.phase == measuring && r.now-r.probeStart < max(3*r.turnover(), 0.25) &&
		r.shared() && r.groupLoad() > r.entryLoad*(1+r.limit/r.entry)/2
}

func (r *Rule) endProbe(f finding) {
	b, w := &r.base, r.nextWindow()
	higher, old := f.above(b.latency), b.latency
	if !b.settled {
		b.rate, old = max(b.rate, r.capacity), f.latency
	}
	slower := f.effect == unmoved && r.doubt && (higher || !r.confirmed)
	again := r.revise(f, w, slower)

	length := r.now - r.probeStart
	switch {
	case again:
		r.nextProbe = r.now
	case b.guessed():
		r.nextProbe = r.now + 10*length
	default: // later than those that did not get to measure
		r.nextProbe = r.now + max(1.25*probeEvery, 40*length)
	}
	if r.leading && f.effect != saturated && (!again || slower) { // it cost throughput
		r.others.restUntil = r.now + 4*length
	}
	if slower && !r.confirmed {
		r.cleared = r.entry
		r.pause(math.Ceil(growth * r.entry))
		r.overruled = old
		return
	}

	// If the latency is still too high, the route has lost some of its share.
	if rate := r.limit / f.latency; rate > r.capacity || f.latency > b.latency*r.headroom()*(1+2*f.noise) {
		r.capacity = rate
	}
	if slower {
		r.boost, b.rate = 4*leastBoost, r.capacity
	}
	r.best, r.lastRate, r.confirmed = r.capacity, r.limit/f.latency, r.confirmed || !higher || f.below(r.crowd.occupancy())
	if r.deeper = f.effect == saturated && b.guessed() && f.latency < 0.85*r.crowd.occupancy(); r.deeper {
		r.lead(r.limit, false, w)
		return
	}
	r.phase, r.leading, r.doubt = measured, false, false
	r.exchange()
	r.reviewProbe()
}

// revise takes a finding into the baseline, and reports whether that needs another probe soon.
func (r *Rule) revise(f finding, w *window, slower bool) (again bool) {
	b := &r.base
	higher, lower := f.above(b.latency), f.latency < b.latency*(0.85-2*f.noise)
	switch {
	case f.effect == saturated:
		if f.latency < b.latency*(0.95-f.noise) || !b.settled {
			b.guess(f.latency, w)
		}
		return b.guessed()
	case higher && !slower && b.settled && r.limit > 0.8*r.capacity*b.latency && (r.limit > 1 || r.shared()):
		// The cut may have left a queue.
	case lower, !b.settled, higher && (slower || b.guessed() || r.doubt && !r.shared()):
		mayQueue := r.shared() && (higher || lower) || !b.settled && r.limit > 0.6*r.capacity*f.latency
		b.guess(f.latency, w)
		return slower || mayQueue
	case f.latency < b.ceiling && !slower:
		b.learn(w)
		b.ceiling = min(b.ceiling, b.drifted())
		return false
	}
	return f.latency > b.latency*r.headroom()*(1.2+2*f.noise)
}
