package rule

import "math"

// CheckStall stops a route from growing if calls pile up and none has ended for
// far longer than any ever took. A dependency that is ten times slower is not enough.
func (r *Rule) CheckStall() {
	if b := &r.base; r.state == free && r.inFlight > 12*b.inFlight()+16 && b.settled &&
		r.now-r.progress > max(0.1, 15*b.latency, 2*b.slowest) {
		r.enter(stuck, r.inFlight)
	}
}

func (r *Rule) reviewStuck() {
	switch w := &r.window; {
	case w.count > w.timeouts,
		r.now-r.lastHeld > 0.5: // no more calls come, as when a set of long polls have all begun to wait
		r.lift()
	case w.timeouts >= 8:
		r.backOff()
	}
}

// collapsed reports whether calls pile up until they time out.
func (r *Rule) collapsed(w *window) bool {
	return w.failing() && r.inFlight > 8+2*r.base.inFlight() &&
		r.inFlight < 2*w.started/w.length*w.timeLost/w.timeouts // or else more patient calls are under way
}

// backOff answers a window of timeouts. The route may hold what it needed when it
// last worked, and less each time that does not help.
func (r *Rule) backOff() {
	if b := &r.base; r.state == limited {
		limit := math.Ceil(max(r.limit/2, b.inFlight()/8, 2))
		r.confine(r.capacity)
		r.change(limit)
	} else {
		capacity := max(r.pace.rate(), 1)
		if !b.settled { // the first calls to end may be far quicker than the rest
			b.latency = max(b.latency, r.inFlight/capacity/24)
		}
		r.confine(capacity)
	}
	r.failed = true
}
