package rule

import (
	"math"
	"time"
)

// Routes that wait at one bottleneck are delayed alike. That can also happen by
// chance, so the common rule opens only for a route that has proof of a queue which
// is not its own. Others follow on the likeness, and leave when that fails.

// A verdict is how a route's delay compares with that of the other surging routes.
type verdict uint8

const (
	unknown verdict = iota
	perhaps         // alike, but its calls vary too much to be sure
	alike
	shorter
	longer
	stalled // its calls are not ending
	aside   // it has no part in their surge, or they none in its
)

// kinship is the evidence on whether a route waits where the other surging routes do.
type kinship struct {
	verdict     verdict
	parted      bool // it has left the common rule while that was open
	regroupedAt float64
	trial       trial

	recent    traffic
	usualRate float64 // from before the trouble
	factor    float64 // by which it has surged, or zero
	hasSurged bool

	// When another route last ended a call, how many they have ended since this one
	// did, and by how much those of the trial were delayed.
	heardAt, overtaken, theirDelay float64
}

// traffic is the calls that have lately arrived and ended. Older ones fade.
type traffic struct {
	arrived, ended, length, at float64
	// The time that calls have spent in flight, and the latency of those that have ended.
	area, sum float64
}

// fade remembers about thirty calls, and from 0.2 to 2 s.
func (t *traffic) fade(now, inFlight, usualRate float64) {
	step := now - t.at
	keep := math.Exp(-step / min(max(30/max(usualRate, t.arrived/t.length), 0.2), 2))
	*t = traffic{keep * t.arrived, keep * t.ended, keep*t.length + step, now, keep*t.area + step*inFlight, keep * t.sum}
}

// delays sums up by how much calls took longer than their route's baseline.
type delays struct{ count, sum float64 }

func (d delays) plus(o delays) delays  { return delays{d.count + o.count, d.sum + o.sum} }
func (d delays) minus(o delays) delays { return delays{d.count - o.count, d.sum - o.sum} }
func (d delays) mean() float64         { return d.sum / d.count }

// A trial is the calls that have ended since the last verdict.
type trial struct {
	from        float64
	own, theirs delays
}

// Arrive notes a call, before it is held or starts. If advisory, it will not obey
// the limit, so the route cannot take part in what its group does.
func (r *Rule) Arrive(now time.Duration, advisory bool) {
	r.advisory = advisory
	if r.recent.arrived++; r.state == joined {
		r.advance(now)
		r.exchange()
	}
}

// beginKinship starts afresh, from the calls that showed the trouble.
func (r *Rule) beginKinship() {
	arrived, length := r.last.started, r.last.length
	if r.swelling {
		arrived, length = r.started-r.calmStarted, r.now-r.calmAt
	}
	r.recent, r.usualRate = traffic{arrived: arrived, length: max(length, 1e-3), at: r.now}, r.base.rate
	r.factor = 0
	r.forgetKinship()
}

func (r *Rule) forgetKinship() {
	r.kinship = kinship{regroupedAt: r.now, trial: trial{from: r.now}, recent: r.recent, usualRate: r.usualRate, factor: r.factor, hasSurged: r.factor > 0, heardAt: r.now}
}

// surgeFactor is the route's load as a multiple of the usual, or zero if it has not
// surged as the others of its class have. A quiet route must not pay for their flood.
func (r *Rule) surgeFactor() float64 {
	t, class := &r.recent, r.lowestClass()
	t.fade(r.now, r.inFlight, r.usualRate)
	usual := t.length * r.usualRate
	factor := min(t.arrived/usual, 10)
	if t.arrived < 2 || !surged(t.arrived, usual) && (r.state != joined || factor < 1.2) ||
		3*factor*r.others.surging[class] < r.others.surges[class] {
		return 0
	}
	return math.Round(16*factor) / 16 // so that the group's sum of them stays exact
}

// subsided reports whether the route's surge is over while that of others goes on.
// Under a limit it would give way to them.
func (r *Rule) subsided() bool {
	return r.hasSurged && r.recent.arrived < 1.2*r.usualRate*r.recent.length && r.others.surging.all() > 0
}

// compare takes in the calls that the route and the other surging ones have ended.
func (r *Rule) compare(own, theirs delays) {
	t := &r.trial
	r.hasSurged = r.hasSurged || r.factor > 0
	if theirs.count > 0 {
		t.theirs = t.theirs.plus(theirs)
		r.heardAt, r.overtaken, r.theirDelay = r.now, r.overtaken+theirs.count, max(t.theirs.mean(), 0)
	}
	if own.count > 0 {
		t.own, r.overtaken = t.own.plus(own), 0
		r.recent.ended, r.recent.sum = r.recent.ended+own.count, r.recent.sum+own.sum+own.count*r.base.latency
	}
	switch {
	case r.factor == 0, r.state == joined && r.now-r.heardAt > max(0.5, 4*r.base.latency):
		r.verdict = aside
	case r.state == joined && r.hanging():
		r.verdict = stalled
	case t.own.count >= 3 && t.theirs.count >= 6:
		v := r.judge(t)
		if v >= alike || r.verdict != alike {
			r.verdict = v
		}
		if v >= alike || t.own.count >= 200 {
			*t = trial{from: r.now}
		}
	}
}

// hanging reports whether a member holds slots with calls that do not end: all of
// its calls, or so many that the others account for under half of its time in flight.
func (r *Rule) hanging() bool {
	t, patience := &r.recent, 0.05+2*r.base.due()+3*r.theirDelay
	all := r.now-r.progress > patience && (r.overtaken >= 8 || r.inFlight > 0.75*r.others.load.all())
	some := r.now-r.regroupedAt > 3*patience && t.area-r.inFlight*(r.base.latency+r.theirDelay) > 2*(t.sum+t.length)
	return r.inFlight >= 4 && (all || some)
}

func (r *Rule) judge(t *trial) verdict {
	b, own, theirs := &r.base, t.own.mean(), t.theirs.mean()
	doubt := b.latency * math.Sqrt(b.spread*b.spread*(1/t.own.count+1/b.weight)+0.04*0.04)
	if b.guessed() {
		doubt += b.latency / 4
	}
	// A few calls from a long tail mislead by more than their spread says.
	least := 3 * math.Hypot(doubt, b.latency*b.spread*b.spread*math.Sqrt(1/t.own.count+4/b.weight))
	if r.confirmed { // a delay that the route's own limit aims for says nothing
		least += 2 * (r.headroom() - 1) * b.latency
	}
	long := t.own.count >= 8 && t.theirs.count >= 16 && r.now-t.from > max(0.05, 2*b.latency)

	switch {
	case long && own-4*doubt > 4*max(theirs, leastSlack):
		return longer
	case theirs < leastSlack:
		return unknown
	case long && own < theirs/4 && own+4*doubt < theirs*(1-2.5/math.Sqrt(t.own.count)): // a few calls may miss a short queue by luck
		return shorter
	case own > least && own > theirs/2 && own < 2*theirs:
		return alike
	case own > doubt && own > theirs/3 && own < 3*theirs:
		return perhaps
	default:
		return unknown
	}
}

// belongs reports whether the route should join c, the common rule. The less sign
// it has itself of being saturated, the more it takes.
func (r *Rule) belongs(c *Rule) bool {
	switch {
	case r.now < r.barredUntil:
		return false
	case r.verdict == alike && r.squeezed():
		return true
	case c.state == free, r.parted:
		return false
	case r.verdict == perhaps:
		return r.confirmed && c.confirmed && c.squeezed()
	case r.state == limited:
		return true
	case r.state == paused:
		return r.now-r.trial.from < max(0.1, 2*r.base.latency)
	default: // a slow route can take most of the bottleneck, and see only the short queue that c leaves
		return c.confirmed && c.squeezed() && c.capacity < 0.9*c.base.rate &&
			!r.base.guessed() && r.inFlight > c.base.inFlight()/2
	}
}

// squeezed reports whether the route ends fewer calls than it has shown that it can,
// though it holds enough of them. A queue of its own making would not do that.
func (r *Rule) squeezed() bool {
	w := r.window
	w.add(&r.settling)
	expected := w.length * min(max(r.base.rate, 0.75*r.best), r.limit/r.base.latency)
	return r.state != free && w.length > 1.5*r.base.latency && w.inFlight() > 0.8*r.limit &&
		w.ended()+1.5*math.Sqrt(expected) < 0.9*expected
}
