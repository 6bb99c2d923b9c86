package rule

import "math"

// When several routes turn slower and busier at once, what they get done is still
// rising as the first probe cuts, and so the cut seems to cost nothing. A vigil
// catches that mistake: under a limit, a real queue shrinks or is still growing.

// A vigil lasts from when a limit is set until it has brought the latency back.
type vigil struct {
	over     bool
	from     float64 // the start of the present stretch
	stretch  delays
	previous float64 // the latency in the last stretch, or zero
}

func (v *vigil) sample(now, delay float64, timedOut bool) {
	if timedOut { // a deadline makes any latency look level
		*v = vigil{over: v.over, from: now}
	} else {
		v.stretch = v.stretch.plus(delays{1, delay})
	}
}

// reviewVigil takes a latency that is high and level for the new baseline, and
// reports whether it did.
func (r *Rule) reviewVigil() bool {
	v := &r.vigil
	latency, previous := r.base.latency+v.stretch.mean(), v.previous
	if v.over || v.stretch.count < 12 || r.now-v.from < max(0.1, 3*latency) {
		return false
	}
	*v = vigil{over: latency < 1.25*r.base.latency+leastSlack, from: r.now, previous: latency}
	level := math.Abs(latency-previous) < 0.15*max(latency, previous)
	if v.over || !level || !r.shared() && r.members == 0 || r.failed || r.outranks() || r.givingWay() {
		return false
	}
	if r.phase == steady {
		r.probeStart = r.now
	}
	v.over, r.doubt, r.entry = true, true, max(r.entry, r.inFlight)
	r.endProbe(finding{unmoved, latency, 0})
	return true
}
