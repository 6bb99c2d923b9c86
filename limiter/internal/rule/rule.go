// Package rule computes how many calls a route should run at once. It turns the
// starts and ends of calls into a number, and knows nothing of queues.
//
// A route has no limit until it seems saturated (detect.go): latency grows with
// the calls in flight while throughput does not. The limit is then, by Little's law,
//
//	capacity × baseline latency × headroom
//
// It goes on trial first (trial.go), and stays only if the route keeps its
// throughput under it. From then on it follows the capacity (control.go).
//
// Latency alone cannot tell a queue from a dependency that has become slower, so
// the baseline never follows it while a limit is in force. It moves only by a
// probe (probe.go), which cuts the limit for a moment: if latency falls there was
// a queue, and if throughput falls there was none. This is the idea of TCP BBR's
// PROBE_RTT, with a milder cut, and made on doubt as well as by the clock.
//
// Times are offsets from any fixed instant.
package rule

import (
	"cmp"
	"math"
	"time"
)

// An Outcome is how a call ended.
type Outcome uint8

const (
	// Ignored is a call whose latency says nothing.
	Ignored Outcome = iota
	// Served is a call that did its work.
	Served
	// Failed is a call that ended in an error, perhaps before doing any work.
	Failed
	// TimedOut is a call that ran out of time.
	TimedOut
)

// longPoll is the time, in seconds, beyond which running out of it is more likely
// the plan than an accident.
const longPoll = 5

type state uint8

const (
	free    state = iota // no limit
	trial                // a limit on suspicion, which refuses no call that can wait
	limited              // a limit on evidence
)

// A Rule is not safe for concurrent use.
type Rule struct {
	group     *Group
	now       float64
	started   float64
	inFlight  float64
	classes   uint8   // those of the last window in which a call started
	progress  float64 // when a call last ended, or the route was last idle
	window    window
	base      baseline
	pace      pace
	shortcuts int     // calls in a row that ended far sooner than the baseline
	cleared   float64 // the calls in flight at the last trial, if it failed

	state    state
	detector // while free
	control  // while not
}

// New returns the rule of a route that may share a bottleneck with the others
// of group.
func New(group *Group) Rule { return Rule{group: group} }

// Limit returns how many calls may run at once, or [math.MaxInt] for any number.
func (r *Rule) Limit(now time.Duration) int {
	if r.state == free {
		return math.MaxInt
	}
	return int(math.Ceil(r.inForce(now.Seconds())))
}

// Unsure reports whether a growing queue may be the limit's own doing, or chance:
// the limit is an experiment, or the load is no more than the route has coped with.
func (r *Rule) Unsure() bool {
	return r.state == trial || r.state == limited && (r.probing || r.usualLoad())
}

// Latency returns the mean latency when nothing queues, and one that few calls
// beat. Both are zero until known.
func (r *Rule) Latency() (mean, least time.Duration) {
	seconds := r.base.latency * float64(time.Second)
	least = time.Duration(seconds * max(1-r.base.spread, 0.1))
	if r.state == limited && !r.favoured {
		least = time.Duration(float64(least) * r.headroom())
	}
	if r.state == trial { // the route may really be as slow as it looked
		seconds = max(seconds, r.entry/r.capacity*float64(time.Second))
	}
	return time.Duration(seconds), least
}

// Held notes that the limit made a call wait.
func (r *Rule) Held(now time.Duration) {
	r.window.held = true
	r.advance(now)
	r.lastHeld = r.now
	if r.held++; r.now-r.since > 1 {
		r.since, r.held = (r.since+r.now)/2, r.held/2
	}
	switch {
	case r.state == trial:
		r.review()
	case r.state == limited && !r.stall && !r.failed && r.now-r.progress > max(1, 2*r.base.due()):
		// A queue would keep moving. The route is full of calls of a slower kind than the baseline knows.
		r.lift()
	}
}

// Refused notes that a call which the limit held back was refused.
func (r *Rule) Refused(now time.Duration) { r.refusingUntil = now.Seconds() + lately }

// Start notes the start of a call.
func (r *Rule) Start(now time.Duration, class int) {
	r.advance(now)
	if r.started == 0 {
		r.window = window{}
	}
	if r.inFlight == 0 {
		r.progress = r.now
	}
	r.started++
	r.inFlight++
	r.window.started++
	r.window.classes |= 1 << class
	r.classes |= 1 << class
	if r.state == free {
		r.watchStarts()
	}
}

// End notes the end of a call.
func (r *Rule) End(now, latency time.Duration, outcome Outcome) {
	r.advance(now)
	r.inFlight--
	took := max(latency.Seconds(), 1e-6)
	switch {
	case outcome == Ignored:
	case outcome == Failed && took < r.base.measured/2, outcome == Served && took < r.base.measured/10 && r.shortcuts < 200:
		// It never came near the bottleneck, as with a bad request or a cache hit. If
		// nearly all calls are so quick, though, the route has become faster.
		r.shortcuts++
		r.started--
		r.window.started--
	case outcome == TimedOut && (r.base.weight == 0 || took < 2*r.base.measured): // a hopeless deadline
	case outcome == TimedOut && took > longPoll:
	default:
		if r.progress = r.now; took >= r.base.measured/10 {
			r.shortcuts = 0
		}
		r.window.sample(took, outcome == TimedOut)
		if r.state == trial {
			r.stretch.sample(took, outcome == TimedOut)
		}
	}

	if r.state != free {
		r.steer()
	} else if w := &r.window; r.base.comparable(w) {
		r.classes = cmp.Or(w.classes, r.classes)
		r.watchEnds(w)
		r.window = window{}
	}
}

func (r *Rule) advance(now time.Duration) {
	if step := float64(now)/float64(time.Second) - r.now; step > 0 {
		r.now += step
		r.window.pass(step, r.inFlight)
		if r.state == trial {
			r.stretch.pass(step, r.inFlight)
		}
	}
}
