package rule

import "math"

// A window sums up the calls of a stretch of time. Times are in seconds.
type window struct {
	length  float64
	area    float64 // the integral of the calls in flight
	started float64
	dropped float64 // calls that ended with no latency worth knowing, the quick ones in part

	// The calls that ended with a latency worth knowing, timeouts included.
	count, sum, squares float64
	fastest             float64
	slowestServed       float64
	timeouts, timeLost  float64

	groupWork float64 // what all the routes in trouble got done
	surgeWork float64 // and all those that have surged
	crowded   float64 // calls that ended while the processor was behind

	held    bool  // the limit made a call wait
	classes uint8 // a bit for each class that started a call
}

func (w *window) pass(length, inFlight float64) {
	w.length += length
	w.area += length * inFlight
}

func (w *window) sample(latency float64, timedOut bool) {
	one := window{count: 1, sum: latency, squares: latency * latency, fastest: latency}
	if timedOut {
		one.timeouts, one.timeLost = 1, latency
	} else {
		one.slowestServed = latency
	}
	w.add(&one)
}

func (w *window) add(o *window) {
	if w.count == 0 || o.count > 0 && o.fastest < w.fastest {
		w.fastest = o.fastest
	}
	if o.slowestServed > w.slowestServed {
		w.slowestServed = o.slowestServed
	}
	w.length += o.length
	w.area += o.area
	w.started += o.started
	w.dropped += o.dropped
	w.groupWork += o.groupWork
	w.surgeWork += o.surgeWork
	w.count += o.count
	w.sum += o.sum
	w.squares += o.squares
	w.timeouts += o.timeouts
	w.timeLost += o.timeLost
	w.crowded += o.crowded
}

func (w *window) ended() float64    { return w.count + w.dropped }
func (w *window) latency() float64  { return w.sum / w.count }
func (w *window) inFlight() float64 { return w.area / w.length }

// spread is the standard deviation of the latency, as a share of its mean.
func (w *window) spread() float64 {
	return math.Sqrt(max(w.squares*w.count/(w.sum*w.sum)-1, 0))
}

// noise is the standard error of the mean latency, as a share of it.
func (w *window) noise() float64 { return w.spread() / math.Sqrt(w.count) }

// occupancy is the latency that the time spent in flight gives. Unlike the mean, it counts calls yet to end.
func (w *window) occupancy() float64 { return w.area / max(w.ended(), 1) }

// balanced reports whether the calls that ended account for the time spent in flight, so that none lag behind.
func (w *window) balanced() bool { return w.area < 1.15*w.sum }

// fairLatency is the mean latency, unless the calls that ended were only the quicker ones.
func (w *window) fairLatency() float64 {
	if w.balanced() || w.spread() < 0.2 && w.count > w.inFlight() {
		return w.latency()
	}
	return w.occupancy()
}

// served is the rate of the calls that ended in time.
func (w *window) served() float64 { return (w.count - w.timeouts) / w.length }

// throughput is the rate that Little's law gives. Unlike a count, it holds over
// a short window when calls end in clumps.
func (w *window) throughput() float64 { return w.inFlight() / w.latency() }
