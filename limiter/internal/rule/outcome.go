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
		outcome == TimedOut && (b.weight == 0 || took < 2*b.latency), // a hopeless deadline
		outcome == TimedOut && took > longPoll:
		r.window.dropped += took / max(b.latency, took)
		if r.draining || r.phase == measuring && r.now-took < r.probeStart {
			r.progress = r.now // the queue from before the cut is moving
		}
	default:
		if outcome != TimedOut {
			b.slowest = max(b.slowest, took)
		}
		if r.progress, r.progressLoad = r.now, r.inFlight; took >= b.latency/10 {
			r.shortcuts = 0
		}
		if r.state == limited && outcome != TimedOut {
			took = min(took, r.now-r.drainedAt+b.latency) // the rest was in a queue that has gone
		}
		r.unreported++
		r.window.sample(took, outcome == TimedOut)
	}
}
