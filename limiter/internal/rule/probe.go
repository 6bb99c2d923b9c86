package rule

import (
	"math"
	"sync"
)

const (
	// probeShare is what a probe leaves of the limit.
	probeShare = 0.6
	// probeEvery is the least time, in seconds, between probes made by the clock.
	probeEvery = 3
)

// A probe finds out whether a route's latency depends on its calls in flight.
type probe struct {
	probing                     bool
	probeStart                  float64
	probeInFlight, probeLatency float64 // before the cut
	nextProbe                   float64
}

func (r *Rule) inForce(now float64) float64 {
	if r.probing || !r.favoured && r.group.probing(now) {
		return max(math.Floor(probeShare*r.limit), 1)
	}
	return r.limit
}

func (r *Rule) mayProbe() bool { return r.group.rested(r.now) }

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
	// The elasticity is 1 if latency fell in step with the calls in flight, and 0
	// if it did not move.
	var elasticity float64
	if cut := w.inFlight() / r.probeInFlight; cut < 0.85 {
		elasticity = math.Log(w.latency()/r.probeLatency) / math.Log(cut)
	}
	rate := max(w.throughput(), r.probeInFlight/r.probeLatency)
	length := r.now - r.probeStart
	r.probe = probe{nextProbe: r.now + max(probeEvery, 40*length)}

	rest := 4 * length
	switch {
	case w.latency() < r.base.latency*(0.9-2*w.noise()):
		// The baseline had a queue in it, and this latency may have too.
		r.base.replace(w)
		r.nextProbe, rest = r.now, 0
	case elasticity > 0.6:
		// Still saturated, so the probe cost nothing and the baseline stands.
		r.base.settled, rest = true, 0
	default:
		r.base.learn(w)
	}
	r.group.rest(r.now, rest)
	if r.state == trial && elasticity < 0.4 {
		r.lift()
		return
	}
	r.state, r.capacity = limited, rate
	r.cut(r.target())
}

// A Group is the routes of one server. Since they may share a bottleneck, all
// those under a limit cut it together for a probe: one that cut alone would see
// the queue of the others, and take it for its baseline. The zero Group is ready,
// and is safe for concurrent use.
type Group struct {
	mu                    sync.Mutex
	probeUntil, restUntil float64
	limitedUntil          [8]float64 // by class
}

func (g *Group) probing(now float64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return now < g.probeUntil
}

func (g *Group) rested(now float64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return now >= g.restUntil
}

// probe holds the cut until the given time. The route that probes keeps putting
// that off, so the cut ends by itself if its calls stop.
func (g *Group) probe(until float64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.probeUntil = max(g.probeUntil, until)
}

func (g *Group) rest(now, length float64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.probeUntil, g.restUntil = now, now+length
}

// limits notes that a limit holds back class, and reports whether one holds back
// a lower class too.
func (g *Group) limits(class int, now float64) (lower bool) {
	if class >= len(g.limitedUntil) {
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.limitedUntil[class] = now + 1
	for _, until := range g.limitedUntil[:class] {
		lower = lower || now < until
	}
	return lower
}
