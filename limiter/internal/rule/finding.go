package rule

import "math"

// An effect is what a probe's cut did.
type effect uint8

const (
	unmoved   effect = iota // it did not make calls quicker, so there was no queue
	relieved                // it made them quicker and cost throughput, so the queue has gone
	saturated               // it cost no throughput, so there may be a queue still
)

// A finding is the result of a probe.
type finding struct {
	effect effect
	// The latency under the cut, and its standard error as a share of it.
	latency, noise float64
}

func (f finding) above(latency float64) bool { return f.latency > latency*(1.1+f.noise) }
func (f finding) below(latency float64) bool { return f.latency < latency*(0.8-f.noise) }

// find reads w, the first whole window under the cut.
func (r *Rule) find(w *window) finding {
	f := finding{relieved, w.fairLatency(), max(w.spread(), r.base.spread) / math.Sqrt(w.count)}
	cut, before := r.limit/r.entry, r.crowd.occupancy()
	// In a queue, latency falls in step with the calls in flight.
	inStep := cut < 0.85 && f.latency*(1-0.25*(1-cut)+f.noise/2) < cut*r.turnover() && f.latency < 0.85*before
	switch {
	case r.groupKept(w, 0.25), inStep:
		f.effect = saturated
	case r.leading && !f.below(before) && !r.excused(w):
		f.effect = unmoved
	}
	return f
}

// sluggish reports whether the cut has clearly not made calls any quicker. It must
// not wait for them to end, since the sign is that they do not.
func (r *Rule) sluggish() bool {
	w := r.window
	if !r.draining {
		w.add(&r.settling)
	}
	ended, before := w.ended(), r.crowd.occupancy()
	slow := w.length > before && w.area > 0.8*before*(ended+math.Sqrt(ended)+1)
	if r.draining { // the calls left over under a common rule are mostly those of its slowest routes
		slow = !r.shared() && r.members == 0 && w.length > r.turnover() && ended+2*math.Sqrt(ended) < w.length*r.capacity/2
	}
	return slow && !r.awaitsOthers() && !r.excused(&w)
}

// excused reports whether there was a queue even though the calls of w are slow.
func (r *Rule) excused(w *window) bool {
	tooSoon := r.others.uncut > 0 && r.now-r.probeStart < 0.25
	return r.givingWay() || tooSoon || r.crowd.crowded > 0 || r.crowdFailed || r.failing(w) || r.groupKept(w, 0.5)
}

// givingWay reports whether the route's calls may stand in a queue that a higher class tolerates.
func (r *Rule) givingWay() bool { return !r.usualLoad() && r.others.load.above(r.lowestClass()) > 0 }

// groupKept reports whether the routes in trouble have together kept their throughput
// in w, losing less than the given part of the share by which their load was cut. At
// a shared bottleneck that is the sure sign of a queue, since each one's share swings.
func (r *Rule) groupKept(w *window, part float64) bool {
	cut := 1 - r.groupLoad()/r.entryLoad
	return r.shared() && r.others.acquittedAt < r.probeStart && cut > 0.15 && w.groupWork/w.length > (1-part*cut)*r.crowd.groupWork/r.crowd.length
}

// groupSlower reports whether the routes that have surged, this one among them, got far
// less done in w than they usually do. Had they filled a bottleneck, they would get more done.
func (r *Rule) groupSlower(w *window) bool {
	return w.length > max(0.08, 2*r.base.latency) && w.occupancy() > 2*r.base.latency && r.others.surging.all() > 0 &&
		w.surgeWork < 0.7*w.length*(r.others.usual+r.reported.usual)
}
