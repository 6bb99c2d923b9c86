package rule

import "time"

// Calls that compute once a query has returned wait for the processor after they
// have started. They come and go in waves, which hide the usual signs of a queue,
// and until a wave is over no other call is read from the network.

// Late reports whether the rule wants to know, of a call that took so long,
// whether the processor is behind.
func (r *Rule) Late(latency time.Duration) bool {
	return r.state != free || seconds(latency) > 1.5*r.base.latency+0.005
}

// Crowded notes that the processor is behind as a call is about to end.
func (r *Rule) Crowded() {
	r.window.crowded++
	r.vigil.over = true
}

// crowdedOut reports whether the calls of w were late for want of the processor.
func (r *Rule) crowdedOut(w *window) bool {
	return w.crowded >= 3 && max(r.inFlight, w.inFlight()) >= 8 && w.latency() > 2*r.base.latency
}

// makeRoom lowers a cap on the limit while the processor is behind, as long as
// that costs little throughput, and raises it slowly otherwise.
func (r *Rule) makeRoom(w *window) {
	if w.crowded > 0 && w.throughput() > 0.8*r.best && !r.outranks() {
		r.room = r.limit * (1 - 0.25*min(w.crowded/w.count, 1))
	} else {
		r.room *= 1.02
	}
}
