package rule

import "math"

const (
	// A probe aims at this share of what the route needs to be saturated.
	probeShare = 0.7
	// probeEvery is the least time, in seconds, between probes made by the clock.
	probeEvery = 3
	// maxDrift is how far such probes may raise the baseline. Where other
	// processes share the bottleneck, each probe sees their queue.
	maxDrift = 1.35
)

// A probe finds out whether a route's latency depends on its calls in flight.
type probe struct {
	probing, doubt              bool
	probeStart                  float64
	probeInFlight, probeLatency float64 // before the cut
	nextProbe                   float64
	ceiling                     float64 // on the baseline
}

func (r *Rule) inForce(now float64) float64 {
	if r.probing || r.state == limited && !r.favoured && r.group.probing(now) {
		return max(math.Floor(probeShare*r.limit/r.headroom()), 1)
	}
	return r.limit
}

func (r *Rule) startProbe(inFlight, latency float64) {
	r.probing, r.probeStart = true, r.now
	r.probeInFlight, r.probeLatency = inFlight, latency
	r.cut(min(r.limit, inFlight+0.5))
	r.keepProbing()
}

func (r *Rule) keepProbing() {
	if r.probing {
		r.group.probe(r.now + 2*r.probeLatency + 0.01)
	}
}

func (r *Rule) endProbe(w *window) {
	before, cut := r.probeInFlight/r.probeLatency, w.inFlight()/r.probeInFlight
	// Without a queue, throughput falls in step with the calls in flight.
	saturated := cut < 0.85 && w.throughput()/before > min((2+cut)/3+w.noise()/2, 0.95)
	length := r.now - r.probeStart
	r.probing, r.nextProbe = false, r.now+max(probeEvery, 40*length)
	r.capacity = max(w.throughput(), before)
	if saturated { // it cost nothing, so another may follow at once
		length = 0
	}
	r.group.rest(r.now, 4*length)

	switch b := &r.base; {
	case !r.group.passed(&r.group.unchecked, r.probeStart): // it saw the queue of a route that did not cut
	case r.doubt && !saturated && w.latency() > max(0.8*r.probeLatency, b.latency) && !r.givingWay():
		r.rebase(w)
		return
	case saturated && w.latency() < 1.1*b.latency || w.latency() < b.latency*(0.85-2*w.noise()):
		// The baseline had a queue in it, and this latency may have too.
		b.latency, b.proven = min(b.latency, w.latency()), false
		b.measured = min(b.measured, b.latency)
		r.nextProbe = r.now
	case !saturated && w.latency() < r.ceiling:
		b.learn(w)
	}
	r.ceiling = min(r.ceiling, maxDrift*r.base.latency)
	r.cut(r.target())
}
