package rule

import "math"

// An episode is a run of windows slower than the baseline.
type episode struct {
	all, since      window  // every window, and those after the first
	latency, number float64 // the first window's latency, and the calls in flight at its end
}

// watch looks at a window with no limit in force, and sets one if the route has
// saturated.
func (r *Rule) watch(w *window) {
	r.base.observe(w)
	e := &r.episode
	switch {
	case w.failing() && r.base.settled && r.inFlight > 8+2*r.base.inFlight():
		r.backOff(w)
		return
	case !r.base.inflated(w):
		*e = episode{}
		return
	case e.all.count == 0 || r.inFlight < e.number:
		e.since, e.latency, e.number = window{}, w.latency(), r.inFlight
		e.all.add(w)
		return
	}
	e.all.add(w)
	e.since.add(w)
	if !r.pilingUp(w) {
		return
	}

	r.capacity = e.since.served()
	usual := r.base.rate
	if e.all.started > 1.25*usual*e.all.length+3*math.Sqrt(usual*e.all.length) &&
		r.inFlight > 2*r.capacity*r.base.latency {
		// More calls than usual explain it, so the baseline holds.
		r.impose(limited, r.target())
		r.recount = true
	} else if w.latency() > 2*r.base.latency && r.inFlight > 1.4*e.number && r.mayProbe() {
		// So would a dependency that keeps getting slower. Only a probe can tell.
		r.impose(trial, r.inFlight)
		r.startProbe(r.inFlight, r.inFlight/r.capacity)
	}
}

// pilingUp reports whether calls queue inside the route: they and their latency
// keep growing, and each has taken as long as the calls ahead of it needed. Where
// a route is only slow, the calls that end first are much quicker than that.
func (r *Rule) pilingUp(w *window) bool {
	e := &r.episode
	return r.inFlight > e.number+6+2*math.Sqrt(e.number) &&
		w.latency() > 1.05*e.latency &&
		e.since.served()*e.since.sum > 0.7*e.since.found &&
		(r.base.settled || w.fastest > r.base.latency || w.latency() > 4*r.base.latency)
}

// CheckStall stops a route from growing if calls pile up and none has ended for
// far longer than any ever took. The first to be served lifts the limit again.
func (r *Rule) CheckStall() {
	if r.state == free && r.inFlight > 100+8*r.base.inFlight() && r.base.settled &&
		r.now-r.progress > max(1, 20*r.base.latency, 2*r.base.slowest) {
		r.impose(limited, r.inFlight)
		r.stall = true
	}
}
