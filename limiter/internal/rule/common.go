package rule

import "math"

// Routes that queue at one bottleneck do badly under a limit each: a slow one
// barely notices a queue that triples the latency of a quick one, and so takes its
// share. They join a common rule instead, which sees their calls as those of one route.

// A mix counts for so many calls at most, and for far fewer when the members change.
const mixMemory, freshMix = 400, 64

// barredFor is how long a route whose calls hung stays out. Such calls pass for a squeeze.
const barredFor = 30

// A mix is the baselines of a common rule's members, weighed by their latest calls.
type mix struct {
	latency, square, weight float64
	rate                    float64 // about how many calls a second the members get
}

// Joined reports whether the route's calls are under the common limit instead of its own.
func (r *Rule) Joined() bool { return r.state == joined }

// Restless reports whether [Rule.Regroup] might change anything.
func (r *Rule) Restless() bool {
	return r.state == joined || (r.verdict == perhaps || r.verdict == alike) && !r.advisory
}

// Regroup lets a restless route join or leave the common rule, and returns the change
// in that rule's calls in flight. While it is joined, both rules are told of its calls.
func (r *Rule) Regroup(common *Rule) (moved int) {
	common.advance(duration(r.now))
	if common.inFlight == 0 {
		common.expire()
	}
	// Quick calls show a change in the queue sooner than slow ones.
	switch steady := common.steadyFor(r.base.due() + 2*common.base.due()); {
	case r.state != joined:
		if r.belongs(common) {
			r.join(common)
			return int(r.inFlight)
		}
	case common.state == free, r.verdict == aside, r.verdict == stalled, steady && (r.verdict == shorter || r.verdict == longer):
		r.leave(common)
		return -int(r.inFlight)
	case !steady:
		r.verdict, r.trial = unknown, trial{from: r.now}
	}
	return 0
}

func (r *Rule) steadyFor(length float64) bool {
	return r.state == limited && r.phase == steady && !r.draining && r.now > r.drainedAt+length
}

func (r *Rule) join(c *Rule) {
	if c.state == free { // members that have been idle since it was lifted leave at their next call
		c.base, c.mix, c.pace, c.last = r.base, mix{latency: r.base.latency}, pace{}, window{}
		c.base.rate, c.cleared, c.lateStreak = 0, 0, 0
	} else if c.overruled > 0 { // the delay was the newcomer's doing after all
		c.base.latency = min(c.base.latency, c.overruled)
	}
	evidence, work := r.evidence()
	if c.state != free {
		theirs, theirWork := c.evidence()
		evidence.add(&theirs)
		work += theirWork
	}
	rate := r.recent.arrived / r.recent.length
	c.blend(&r.base, rate/(rate+c.mix.rate))
	r.base.rate = min(r.base.rate, r.usualRate)
	c.adopt(r, 1)
	c.classes |= r.classes
	c.base.settled = c.base.settled && r.base.settled
	c.base.slowest = max(c.base.slowest, r.base.slowest)

	switch capacity, confirmed := work/c.base.latency, c.confirmed || r.confirmed; {
	case c.confirmed && c.phase == steady:
		c.resize(capacity)
	case c.state == free && r.confirmed:
		c.confine(capacity)
	default:
		c.suspect(capacity, evidence)
		c.change(max(c.limit, probeShare*work)) // the members may have cut already
		c.confirmed = confirmed
		c.onset.merge(r.onset, r.base.rate)
	}
	r.onset = onset{}
	r.forgetKinship()
	r.enter(joined, 0)
}

// evidence returns the calls that show the route's trouble, and how many calls
// at once its bottleneck seems to work on for it.
func (r *Rule) evidence() (w window, work float64) {
	w, capacity := r.last, r.pace.rate()
	switch {
	case r.state == paused:
		w, capacity = r.window, r.window.count/max(r.window.length, r.base.latency)
	case r.state == limited && r.phase != steady:
		w, capacity = r.crowd, r.capacity
	case r.state == limited:
		capacity = r.capacity
	}
	return w, max(capacity, r.base.rate/2, 1) * r.base.latency
}

func (r *Rule) leave(c *Rule) {
	rate := r.recent.ended / r.recent.length
	overloaded := c.confirmed && r.factor > 0 && (r.verdict == shorter || r.verdict == aside)
	if r.verdict == stalled {
		r.barredUntil = r.now + barredFor
	}
	c.adopt(r, -1)
	r.forgetKinship()
	r.parted = c.state != free
	if overloaded { // perhaps; if not, the limit soon grows
		r.confine(rate)
		r.boost = 2 * leastBoost
		r.change(r.target())
	} else {
		if c.cleared > 0 {
			r.cleared = r.inFlight + 1
		}
		r.lift()
	}

	if c.members == 0 {
		c.lift()
	} else if c.state == limited {
		c.resize(max(c.capacity-rate*r.base.latency/c.base.latency, c.capacity/8))
	}
	c.exchange()
}

// adopt counts a member and its calls in flight, or with a sign of -1 stops counting them.
func (r *Rule) adopt(member *Rule, sign float64) {
	r.members += int(sign)
	r.inFlight += sign * member.inFlight
	r.started += sign * member.inFlight
	r.base.rate = max(r.base.rate+sign*member.base.rate, 0)
	r.mix.rate = max(r.mix.rate+sign*member.recent.arrived/member.recent.length, 0)
	r.mix.weight, r.unit = freshMix, r.base.latency
	r.progress, r.lastServed = r.now, r.now
}

func (r *Rule) resize(capacity float64) {
	r.capacity, r.best, r.lastRate = capacity, capacity, 0
	if r.phase == steady {
		r.change(r.target())
	}
}

// Mix tells the common rule whose call is about to start.
func (r *Rule) Mix(member *Rule) {
	r.mix.weight = min(r.mix.weight+1, mixMemory)
	scale := r.blend(&member.base, 1/r.mix.weight)
	r.capacity, r.best, r.lastRate = r.capacity/scale, r.best/scale, r.lastRate/scale
}

// blend gives b a share of the mix, and returns the factor by which that moves the baseline.
func (r *Rule) blend(b *baseline, share float64) (scale float64) {
	m, old := &r.mix, r.mix.latency
	m.latency += share * (b.latency - m.latency)
	m.square += share * (b.square() - m.square)
	scale = m.latency / old
	r.base.latency, r.base.ceiling = scale*r.base.latency, scale*r.base.ceiling
	r.base.spread = math.Sqrt(max(m.square/(m.latency*m.latency)-1, 0))
	return scale
}
