package rule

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

// longPoll is the time beyond which running out of it is more likely the plan
// than an accident.
const longPoll = 5

// record takes a call that has ended into the window, as a sample if its latency says anything.
func (r *Rule) record(took float64, outcome Outcome) {
	switch b := &r.base; {
	case outcome == Failed && took < b.latency/2, outcome == Served && took < b.latency/10 && r.shortcuts < 200:
		// It never came near the bottleneck, as with a bad request or a cache hit. If
		// nearly all calls are so quick, though, the route has become faster.
		r.shortcuts++
		r.started--
		r.window.started--
	case outcome == Ignored,
		outcome == TimedOut && r.hopeless(took),
		outcome == TimedOut && took > longPoll:
		r.window.dropped += took / max(b.latency, took)
		if r.draining || r.phase == measuring && r.now-took < r.probeStart {
			r.progress = r.now // the queue from before the cut is moving
		}
	default:
		if r.lateStreak++; outcome != TimedOut {
			b.slowest, r.lastServed = max(b.slowest, took), r.now
			if took <= b.due() && b.settled {
				r.lateStreak = 0
			}
		}
		if r.progress, r.progressLoad = r.now, r.inFlight; took >= b.latency/10 {
			r.shortcuts = 0
		}
		if r.state == limited {
			r.vigil.sample(r.now, took-b.latency, outcome == TimedOut)
			if outcome != TimedOut {
				took = min(took, r.now-r.drainedAt+b.latency) // the rest was in a queue that has gone
			}
		}
		r.unreported = delays{1, took - b.latency}
		r.window.sample(took, outcome == TimedOut)
	}
}

// hopeless reports whether a call that timed out after so long never had a chance.
// Only a route that serves other calls can tell, since its baseline may be wrong.
func (r *Rule) hopeless(took float64) bool {
	b := &r.base
	if r.state != free {
		return took < b.latency/2
	}
	return b.weight == 0 || took < b.latency/10 || took < 2*b.latency && r.now-r.lastServed < max(1, 4*b.latency)
}
