package rule

import (
	"math"
	"time"
)

// briefDrain is in seconds.
const briefDrain = 0.5

// A detector holds the evidence on a route with no limit.
type detector struct {
	history history
	// Since too many calls have been overdue: how many were at first, and the calls started by then.
	overdue, overdueFrom float64
	episode              episode
	crowded              float64 // how long calls have been late for want of the processor
}

// An episode is a run of windows slower than the baseline.
type episode struct {
	all, first window
	number     float64 // the calls in flight after the first window
	before     float64 // the throughput before it
	// The episode is cut into stretches, each to be compared with the last.
	older, newer window
	olderNumber  float64
	flats        int // stretches in a row that brought no more throughput
}

// watchStarts catches a surge on a route whose latency is known. It need not wait
// for the late calls to end: those in flight, less those started lately, are overdue.
func (r *Rule) watchStarts() {
	b := &r.base
	due := b.due()
	if r.now-r.history[0].at < due/10 {
		return
	}
	now := mark{r.now, r.started}
	r.history.add(now)
	then := r.history.before(r.now - due)
	earlier := r.history.before(then.at - due)
	recent := now.started - then.started
	rate, overdue := recent/(now.at-then.at), r.inFlight-recent

	// Whatever the distribution, under rate × deviation / 12 calls are three deviations late.
	switch {
	case !b.settled || overdue < 3+rate*b.spread*b.latency/4:
		r.overdue = 0
	case r.overdue == 0:
		r.overdue, r.overdueFrom = overdue, r.started
	case overdue-r.overdue > max(4, (r.started-r.overdueFrom)/3) && r.pace.rate() < 0.85*rate &&
		b.surged(recent, now.at-then.at) && b.surged(now.started-earlier.started, now.at-earlier.at):
		r.suspect(max(r.pace.rate(), b.rate))
	}
}

// watchEnds looks at a window of ended calls. It catches what watchStarts cannot:
// a route that starts overloaded, and one that loses capacity.
func (r *Rule) watchEnds(w *window) {
	e, before := &r.episode, r.pace.rate()
	if r.base.weight > 0 { // the first window is mostly the wait for the first call to end
		r.pace.add(w, r.base.latency)
	}
	r.base.observe(w)
	inflated := r.base.inflated(w)
	if inflated {
		r.group.trouble(r, r.now)
	}
	switch {
	case r.collapsed(w):
		r.backOff()
	case !inflated:
		*e, r.crowded = episode{}, 0
		r.cleared = min(r.cleared, 2*r.inFlight)
	case r.crowdedOut(w):
		if r.suspect(w.served()); r.state == trial {
			r.state = limited // the queue is in plain sight, so there is nothing to prove
		}
	case e.all.count == 0 || r.inFlight < e.number:
		*e = episode{all: *w, first: *w, number: r.inFlight, before: before, older: *w, olderNumber: r.inFlight}
	default:
		e.all.add(w)
		e.newer.add(w)
		r.judge(e, w)
	}
}

// judge sets a limit if the episode, whose last window is w, shows saturation.
func (r *Rule) judge(e *episode, w *window) {
	flat, rise := e.flat(r.inFlight, w.latency()/2), w.latency()-e.first.latency()
	if r.inFlight < e.number+4+1.5*math.Sqrt(e.number) || rise < 0.05*e.first.latency() {
		return
	}
	// In a queue every call is late. On a route that is only slow, some still hurry through.
	queued := w.fastest > r.base.latency && w.fastest-e.first.fastest > rise/2
	surge := r.base.surged(e.all.started, e.all.length) && r.inFlight > 2*r.pace.rate()*r.base.latency
	// A trial stops the route for as long as its calls take to drain, so a long one needs more cause.
	drain := r.inFlight / r.pace.rate()
	switch {
	case e.all.count > 0.95*e.all.started: // it keeps up
	case surge && queued && (flat || drain < briefDrain && e.all.served() < 2*e.before):
		r.suspect(min(e.all.served(), r.pace.rate()))
	case flat && (e.flats >= 3 || queued && e.flats == 2) && (drain < briefDrain || drain > 30*r.base.latency):
		r.suspect(e.older.served())
	}
}

// flat reports, at the end of a stretch, whether more calls in flight brought no
// more throughput.
func (e *episode) flat(inFlight, latency float64) bool {
	if e.newer.count < 8 || e.newer.length < latency || inFlight < 1.25*e.olderNumber {
		return false
	}
	if e.flats++; e.older.count < 8 || e.newer.served() > 1.15*e.older.served() {
		e.flats = 0
	}
	e.older, e.newer, e.olderNumber = e.newer, window{}, inFlight
	return e.flats > 0
}

// crowdedOut reports whether calls have been late for a while because they wait
// for the processor after they have started, say once a query has returned. Such
// calls come and go in waves, so that those in flight do not grow steadily.
func (r *Rule) crowdedOut(w *window) bool {
	if r.crowded += w.length; 4*w.crowded < 3*w.count || r.inFlight < 8 {
		r.crowded = 0
	}
	return r.crowded >= 0.02 && w.latency() > 2*r.base.latency
}

// Late reports whether the rule wants to know, of a call that took so long,
// whether the processor is crowded.
func (r *Rule) Late(latency time.Duration) bool {
	return r.state == free && latency.Seconds() > 1.5*r.base.latency+0.005
}

// Crowded notes that the late call about to end has left many waiting for the processor.
func (r *Rule) Crowded() { r.window.crowded++ }

// collapsed reports whether calls pile up until they time out.
func (r *Rule) collapsed(w *window) bool {
	return w.failing() && r.inFlight > 8+2*r.base.inFlight() &&
		r.inFlight < 2*w.started/w.length*w.timeLost/w.timeouts // or else more patient calls are under way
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
