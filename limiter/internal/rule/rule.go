// Package rule computes how many calls a route should run at once. It turns the
// starts and ends of calls into a number, and knows nothing of queues.
//
// A route has no limit until it seems saturated: a surge brings more calls than it
// gets through (pause.go), its latency grows with the calls in flight while its
// throughput does not (episode.go), or its calls stop being served (stuck.go). The
// limit is then, by Little's law,
//
//	capacity × baseline latency × headroom
//
// and follows the capacity from there on (control.go).
//
// Latency alone cannot tell a queue from a dependency that has become slower. So a
// new limit begins with a probe (probe.go), which cuts it for a moment: if latency
// falls there was a queue, and if throughput falls there was none (finding.go).
// Under a limit, only probes move the baseline. This is the idea of TCP BBR's
// PROBE_RTT, with a milder cut, and made on doubt as well as by the clock.
//
// Routes may share a bottleneck. They probe together (group.go) and check the result
// (vigil.go), and those that prove to wait in one queue (kinship.go) go under one
// limit (common.go).
//
// Times are offsets from any fixed instant. Inside the package they are in seconds.
package rule

import (
	"cmp"
	"math"
	"math/bits"
	"time"
)

type state uint8

const (
	free    state = iota // no limit
	paused               // a limit for one latency, to see how a surge is taken
	limited              // a limit that follows the capacity
	stuck                // a limit until a call is served again
	joined               // no limit of its own, since the common one applies
)

// A Rule is not safe for concurrent use.
type Rule struct {
	now          float64
	started      float64
	inFlight     float64
	classes      uint8   // those of the last window in which a call started
	progress     float64 // when a call last ended, or the route was last idle
	progressLoad float64 // the calls in flight then
	lastServed   float64 // when one last ended in time
	lateStreak   int     // calls in a row that were late or timed out
	shortcuts    int     // calls in a row that ended far sooner than the baseline
	window, last window
	base         baseline
	pace         pace

	state state
	limit float64
	membership
	surge
	episode episode // while free
	demand          // while not
	control         // while limited
	vigil   vigil   // likewise
	stall           // while stuck
	kinship         // while in trouble

	// Only the common rule has these.
	members int
	mix     mix
}

// New returns the rule of a route that may share a bottleneck with the others
// of group.
func New(group *Group) Rule { return Rule{membership: membership{group: group}} }

// Limit returns how many calls may run at once, or [math.MaxInt] for any number.
func (r *Rule) Limit() int {
	switch {
	case r.state == free, r.state == joined:
		return math.MaxInt
	case r.trying:
		return int(max(r.limit, r.inFlight+1))
	case r.unused > 0:
		return int(math.Ceil(r.limit))
	default:
		return int(r.limit)
	}
}

// Unsure reports whether a growing queue may be the limit's own doing, or chance:
// the limit is an experiment, or the load is no more than the route has coped with.
func (r *Rule) Unsure() bool {
	return r.state != free && (!r.confirmed || r.doubt || r.boost > 4*leastBoost || r.usualLoad() || r.onset.calm > 0)
}

// Baseline returns the mean latency when nothing queues, or zero until it is known.
func (r *Rule) Baseline() time.Duration { return duration(r.base.latency) }

// Forecast returns how long a call may have to wait with no overload to blame,
// and a latency that few calls beat.
func (r *Rule) Forecast() (wait, least time.Duration) {
	b := &r.base
	wait, least = 3*r.Baseline(), duration(b.latency*max(1-b.spread, 0.1))
	if r.state != free && r.state != joined && !r.confirmed && !r.failed { // the calls may be far slower than the baseline
		wait = duration(max(longPoll, 30*b.latency))
	}
	return wait, least
}

// Start notes that a call has been in flight since the given time.
func (r *Rule) Start(now, since time.Duration, class int) {
	r.advance(now)
	if r.started == 0 {
		r.window = window{}
	}
	if r.inFlight == 0 {
		r.expire()
		r.progress, r.progressLoad = r.now, 0
	}
	r.lastTry, r.trying = r.now, false
	r.started++
	r.inFlight++
	r.window.started++
	r.window.area += seconds(now - since)
	r.window.classes |= 1 << class
	r.classes |= 1 << class
	if r.state == free {
		r.watchStarts()
	}
	r.exchange()
}

// expire lifts the limit of a route with no call in flight, if it has long been so.
func (r *Rule) expire() {
	if r.state == limited && r.now-r.progress > r.patience() {
		r.lift()
	}
}

// End notes the end of a call.
func (r *Rule) End(now, latency time.Duration, outcome Outcome) {
	r.advance(now)
	r.inFlight--
	r.record(max(seconds(latency), 1e-6), outcome)
	r.exchange()

	switch r.state {
	case free:
		if r.base.comparable(&r.window) {
			r.watchEnds(r.nextWindow())
		}
	case paused:
		r.reviewPause()
	case limited:
		r.steer()
	case stuck:
		r.reviewStuck()
	case joined:
		if r.window.length > 1 {
			r.nextWindow() // which keeps its class up to date
		}
	}
}

// Review looks for the signs that no event brings, such as calls that do not end.
// It is due a few times in each latency while calls wait.
func (r *Rule) Review(now time.Duration, waiting int) {
	r.advance(now)
	r.waiting = float64(waiting)
	r.exchange()

	switch r.state {
	case free, joined:
	case paused:
		r.reviewPause()
	case limited:
		r.reviewLimit()
	case stuck:
		r.reviewStuck()
	}
}

func (r *Rule) advance(now time.Duration) {
	step := seconds(now) - r.now
	if step <= 0 {
		return
	}
	r.now += step
	r.window.pass(step, r.inFlight)
	if r.state == limited {
		r.unused = min(max(r.unused+step*(r.limit-r.inFlight), -r.base.latency), r.base.latency)
	}
}

// nextWindow starts a window, and returns the one that it ends.
func (r *Rule) nextWindow() *window {
	r.last, r.window = r.window, window{}
	r.classes = cmp.Or(r.last.classes, r.classes)
	return &r.last
}

func (r *Rule) enter(s state, limit float64) {
	if r.state == free || s == free {
		r.demand = demand{since: r.now, lastHeld: r.now}
	}
	if r.state != limited {
		r.vigil = vigil{from: r.now}
	}
	r.state, r.limit, r.overruled = s, max(limit, 1), 0
	r.window, r.episode, r.control, r.stall = window{}, episode{}, control{}, stall{}
	r.base.block, r.base.previous = window{}, window{}
	r.exchange()
}

func (r *Rule) lift() {
	if r.overruled > 0 { // and the pause has borne the probe out
		r.others.acquittedAt = r.now
	}
	r.enter(free, 0)
}

func (r *Rule) lowestClass() int { return bits.TrailingZeros8(r.classes) }

func seconds(d time.Duration) float64 { return float64(d) / float64(time.Second) }

func duration(seconds float64) time.Duration { return time.Duration(seconds * float64(time.Second)) }
