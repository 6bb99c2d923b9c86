package rule

import "math"

// A stall is the state of a route whose calls are not being served at all.
type stall struct {
	stuckAt, lastTry float64
	trying           bool // one call may start, whatever the limit
}

// CheckStall stops a route from growing if calls pile up and none has ended for
// far longer than any ever took. A dependency that is ten times slower is not enough.
func (r *Rule) CheckStall() {
	if b := &r.base; r.state == free && r.inFlight-r.progressLoad > 12*b.inFlight()+16 && b.settled &&
		r.now-r.progress > max(0.1, 15*b.latency, 2*b.slowest) {
		r.stick(r.inFlight)
	}
}

func (r *Rule) stick(limit float64) {
	r.enter(stuck, limit)
	r.stall = stall{stuckAt: r.now, lastTry: r.now}
}

func (r *Rule) reviewStuck() {
	switch w := &r.window; {
	case w.count > w.timeouts,
		r.now-r.lastHeld > 0.5: // no more calls come, as when a set of long polls have all begun to wait
		r.lift()
	case w.timeouts >= 8:
		r.limit, r.window = r.halved(), window{}
	default:
		// The calls in flight may never end, even once the dependency is back.
		r.trying = r.now-r.lastTry > min(max((r.now-r.stuckAt)/4, 0.1, r.base.latency), 2)
	}
}

func (r *Rule) halved() float64 { return math.Ceil(max(r.limit/2, r.base.inFlight()/8, 2)) }

// failing reports whether many calls of w timed out, and the others did little better.
// If they are as quick as ever, as when one shard of several hangs, a limit cannot help.
func (r *Rule) failing(w *window) bool {
	return 3*w.timeouts > w.count && w.slowestServed < 1.2*w.timeLost/w.timeouts && r.lateStreak >= 16
}

// collapsed reports whether calls pile up until they time out.
func (r *Rule) collapsed(w *window) bool {
	return r.failing(w) && r.inFlight > 8+2*r.base.inFlight() &&
		r.inFlight < 2*w.started/w.length*w.timeLost/w.timeouts // or else more patient calls are under way
}

// backOff answers w, a window of timeouts. The route may hold what it needed when it
// last worked, and less each time that does not help.
func (r *Rule) backOff(w *window) {
	switch b, limit := &r.base, r.halved(); {
	case r.state != limited:
		capacity := max(r.pace.rate(), 1)
		if !b.settled { // the first calls to end may be far quicker than the rest
			b.latency = max(b.latency, r.inFlight/capacity/24)
		}
		r.confine(capacity)
	case r.failed && w.timeouts == w.count:
		r.stick(limit)
	default:
		r.confine(r.capacity * limit / r.limit)
		r.change(limit)
	}
	r.failed = true
}
