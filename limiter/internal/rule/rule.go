// Package rule computes how many calls a route should run at once. It turns the
// starts and ends of calls into a number, and knows nothing of queues.
//
// A route has no limit until it shows saturation: latency grows with the calls
// in flight while throughput does not. The limit is then, by Little's law,
//
//	capacity × baseline latency × headroom + 1
//
// Latency alone cannot tell a queue from a dependency that has become slower, so
// the baseline never follows it while a limit is in force. It moves only by a
// probe, which cuts the limit for a moment: if latency falls there was a queue,
// and if throughput falls there was none. This is the idea of TCP BBR's
// PROBE_RTT, with a milder cut, and made on doubt as well as by the clock.
//
// Times are offsets from any fixed instant.
package rule

import (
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
	trial                // a limit on suspicion, until a probe has decided
	limited              // a limit on evidence
)

// A Rule is not safe for concurrent use.
type Rule struct {
	group    *Group
	now      float64
	started  float64
	inFlight float64
	classes  uint8   // those of the last window
	progress float64 // when a call last ended, or the route was last idle
	window   window
	base     baseline
	pace     pace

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

// OnTrial reports whether the limit rests on a suspicion, so that a call should
// be refused for it only if it can wait no longer.
func (r *Rule) OnTrial() bool { return r.state == trial }

// Latency returns the mean latency when nothing queues, and one that few calls
// beat. Both are zero until known.
func (r *Rule) Latency() (mean, least time.Duration) {
	if r.state == trial { // the route may really be this slow now
		mean = time.Duration(r.probeLatency * float64(time.Second))
		return mean, mean / 2
	}
	seconds := r.base.latency * float64(time.Second)
	least = time.Duration(seconds * max(1-r.base.spread, 0.1))
	if r.state == limited && !r.favoured {
		least = time.Duration(float64(least) * r.headroom())
	}
	return time.Duration(seconds), least
}

// Held notes that the limit made a call wait.
func (r *Rule) Held(now time.Duration) {
	r.window.held = true
	r.advance(now)
	r.lastHeld = r.now
	r.starved()
}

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
	case outcome == Failed && took < r.base.latency/2:
	case outcome == TimedOut && (r.base.weight == 0 || took < 2*r.base.latency): // a hopeless deadline
	case outcome == TimedOut && took > longPoll:
	default:
		r.progress = r.now
		r.window.sample(took, outcome == TimedOut)
	}

	if r.state != free {
		r.steer()
	} else if w := &r.window; r.base.comparable(w) {
		r.classes = w.classes
		r.watchEnds(w)
		r.window = window{}
	}
}

func (r *Rule) advance(now time.Duration) {
	if step := float64(now)/float64(time.Second) - r.now; step > 0 {
		r.now += step
		r.window.length += step
		r.window.area += step * r.inFlight
	}
}
