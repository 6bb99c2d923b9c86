package rule

// A transition follows a change of the limit. No window counts until the calls
// over the limit have drained, and those that queued behind them have ended.
type transition struct {
	draining  bool
	drainedAt float64
	drainedOf float64 // the calls started by then
	settling  window  // the calls since, until the windows count
}

func (r *Rule) change(limit float64) {
	r.limit, r.unused, r.transition = max(limit, 1), 0, transition{draining: true}
	r.window = window{}
}

// inTransition moves the transition on, and reports whether it lasts.
func (r *Rule) inTransition() bool {
	switch w := &r.window; {
	case r.draining && r.inFlight < r.limit+1:
		r.crowd.add(w)
		r.crowdFailed = r.crowdFailed || r.failing(&r.crowd)
		r.window, r.transition = window{}, transition{drainedAt: r.now, drainedOf: r.started}
	case r.draining:
		if w.count >= 8 && w.started > w.count/2 && w.length > 10*w.latency() && 3*w.timeouts < w.count {
			r.lift() // the limit is not being enforced, and the route is steady without it
		}
	case r.awaitsOthers():
		r.draining = true
	case r.now < r.drainedAt+r.base.latency || r.started-r.inFlight <= r.drainedOf:
		r.settling.add(w)
		r.window = window{}
	default:
		return false
	}
	return true
}
