package rule

import "math"

// A probe stops the route for as long as its calls take to drain, so one that
// would take longer than briefDrain needs more cause.
const briefDrain = 0.5

// An episode is a run of windows slower than the baseline, on a route with no limit.
type episode struct {
	all, first window
	number     float64 // the calls in flight after the first window
	before     float64 // the throughput before it
	allLate    float64 // the calls of the last windows in which none was quick
	// The episode is cut into stretches, each to be compared with the last.
	older, newer window
	olderNumber  float64
	flats        int // stretches in a row that brought no more throughput
}

// watchEnds looks at a window of ended calls. It catches what a pause cannot: a
// route that starts overloaded, and one that loses capacity.
func (r *Rule) watchEnds(w *window) {
	e, before := &r.episode, r.pace.rate()
	if r.base.weight > 0 { // the first window is mostly the wait for the first call to end
		r.pace.add(w, r.base.latency)
	}
	if !r.groupProbing() || r.base.weight == 0 { // a steady latency may be another route's queue
		r.base.observe(w)
	}
	switch {
	case r.collapsed(w):
		r.backOff(w)
	case !r.base.inflated(w):
		if *e = (episode{}); r.inFlight < growth*r.base.inFlight()+chance {
			r.cleared = 0
		}
	case r.crowdedOut(w):
		r.confine(w.served())
	case e.all.count == 0 || r.inFlight < e.number:
		*e = episode{all: *w, first: *w, number: r.inFlight, before: before, older: *w, olderNumber: r.inFlight}
	default:
		e.all.add(w)
		e.newer.add(w)
		if capacity := r.saturation(e, w); capacity > 0 && r.worthCutting(capacity) {
			r.suspect(capacity, *w)
		}
	}
}

// saturation returns the throughput at which the episode, whose last window is w,
// seems to be stuck, or zero.
func (r *Rule) saturation(e *episode, w *window) (capacity float64) {
	flat, rise := e.flat(r.inFlight, w.latency()/2), w.latency()-e.first.latency()
	// In a queue every call is late. On a route that is only slow, some still hurry through.
	if e.allLate += w.count; w.fastest < max(r.base.latency, 0.55*w.latency()) {
		e.allLate = 0
	}
	if r.inFlight < e.number+4+1.5*math.Sqrt(e.number) || rise < 0.05*e.first.latency() || e.all.count > 0.95*e.all.started {
		return 0
	}
	queued := e.allLate >= 12 && w.fastest-e.first.fastest > rise/2
	surged := r.base.surged(e.all.started, e.all.length) && r.inFlight > 2*r.pace.rate()*r.base.latency
	drain := r.inFlight / r.pace.rate()
	worthWaiting := drain < briefDrain || drain > 30*r.base.latency
	level := flat || drain < briefDrain && e.all.served() < 2*e.before
	// With no surge to blame, what the route shares with a prober may have become slower.
	follows := r.groupProbing() && (surged || r.base.settled && r.others.surging.all() == 0)
	switch {
	case queued && (surged && level && e.all.count >= 16 || follows):
		return min(e.all.served(), r.pace.rate())
	case flat && queued && e.flats >= 2 && (r.base.settled || worthWaiting),
		flat && (r.base.settled && e.flats >= 3 || e.flats >= 6) && worthWaiting:
		return e.older.served()
	default:
		return 0
	}
}

// flat reports, at the end of a stretch, whether more calls in flight left the
// throughput as it was.
func (e *episode) flat(inFlight, latency float64) bool {
	if e.newer.count < 8 || e.newer.length < latency || inFlight < 1.25*e.olderNumber {
		return false
	}
	e.flats++
	if change := e.newer.served() / e.older.served(); e.older.count < 8 || change > 1.15 || change < 0.5 {
		e.flats = 0
	}
	e.older, e.newer, e.olderNumber = e.newer, window{}, inFlight
	return e.flats > 0
}

// worthCutting reports whether far more calls are in flight than the capacity needs.
func (r *Rule) worthCutting(capacity float64) bool {
	need, enough := capacity*r.base.latency, 30.0 // to tell from chance, where latencies vary
	if r.base.settled {
		enough = 10 + 20*min(r.base.spread, 1)
	}
	if below := r.others.load.below(r.lowestClass()); below > 0 { // they go first
		need, enough = need*favouredHeadroom, max(enough, 2*below)
	}
	return r.inFlight >= max(growth*need, 1.5*r.cleared, enough)
}
