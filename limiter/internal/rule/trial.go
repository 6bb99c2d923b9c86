package rule

import "math"

// A suspicion is a limit on trial. What a route shows before it is limited can
// mislead, so a new limit refuses only calls that can wait no longer, until the
// route has kept its throughput with half as many in flight, or fewer.
type suspicion struct {
	guess   float64 // the capacity that the trial assumed
	entry   float64 // the calls in flight when the trial began
	peak    float64 // the highest latency of a stretch of the drain
	whole   window  // the trial so far
	stretch window  // the latest part of that
}

// suspect puts the limit for a guess at the capacity on trial, if that would at
// least halve the calls in flight.
func (r *Rule) suspect(capacity float64) {
	latency := r.plausible(r.base.latency, capacity)
	r.favoured = r.group.limitedBelow(r.lowestClass(), r.now)
	enough := 30.0 // to tell from chance, where latencies vary
	if r.base.settled {
		enough = 10 + 20*min(r.base.spread, 1)
	}
	if r.inFlight < max(2*r.allowance(capacity*latency*(1+jumpBoost)), 1.5*r.cleared, enough) {
		return
	}
	r.base.latency = latency
	r.jump(trial, capacity)
	r.guess, r.entry = capacity, r.inFlight
}

// plausible raises a latency known only from the first calls to end, which may be
// far quicker than the rest.
func (r *Rule) plausible(latency, capacity float64) float64 {
	if r.base.settled {
		return latency
	}
	return max(latency, r.inFlight/capacity/24)
}

// review ends the trial as soon as the throughput has clearly fallen. It must not
// wait for calls to end, since the sign is that they do not.
func (r *Rule) review() {
	s := &r.stretch
	expected := s.length * r.capacity
	if max(expected, s.count) < max(12, r.entry/6) || s.length < r.base.latency*(1+min(2*r.base.spread, 1)) {
		return
	}
	timingOut := r.draining && s.timeouts > 0 // no limit can do worse
	// In a surge on several routes, each one's share of a bottleneck swings as the others are cut.
	least, swinging := 0.6*expected, !r.group.alone(r.now) && !r.usualLoad()
	if swinging {
		least /= 4
	}
	if s.count < least && !timingOut && !r.givingWay() && (r.draining || r.group.alone(r.now) || !r.group.draining(r.now)) {
		if expected-s.count > 3*math.Sqrt(expected) { // else the stretch goes on, until it is clear
			r.acquit(s)
		}
		return
	}
	r.whole.add(s)
	if r.draining && s.count > 0 {
		r.peak = max(r.peak, s.latency())
	}
	early := r.whole.length < 2.5*s.length
	if r.draining && !swinging && r.whole.served() > 3*r.guess {
		r.lift() // the throughput had not finished rising
		return
	}
	*s = window{}
	if r.draining && r.whole.timeouts == 0 && (r.whole.served() > r.capacity || early) {
		r.capacity = r.whole.served() // the route is full, so this is no guess
		r.limit = r.target()
	}
}

// sentence ends the trial on the first whole window under the limit.
func (r *Rule) sentence(w *window) {
	rate := w.throughput()
	unmoved := r.peak > 0 && w.latency() > r.peak*(0.8+w.noise())
	if (rate < r.capacity*(0.75-w.noise()) || unmoved) && r.group.alone(r.now) {
		r.acquit(w)
		return
	}
	if !r.base.settled && r.group.alone(r.now) { // too high a baseline costs no throughput, and probes bring it down
		r.base.replace(w)
	}
	r.state, r.capacity, r.cleared, r.boost = limited, rate, 0, 0
	r.adjust(w)
}

// acquit lifts a limit that cost throughput in w, or saved no latency. With no
// queue to blame, Little's law gives a better baseline.
func (r *Rule) acquit(w *window) {
	if b := &r.base; r.group.alone(r.now) {
		latency := w.area / max(w.count, 1)
		if r.draining { // the calls left are the slowest
			latency = min(latency, max(2*b.latency, w.inFlight()/r.capacity), 4*b.latency)
			if b.proven { // and this may be chance
				latency = min(latency, 1.5*b.latency)
			}
		}
		b.latency, b.proven = max(b.latency, latency), false
	}
	if r.draining {
		r.cleared = r.entry
	}
	r.lift()
}
