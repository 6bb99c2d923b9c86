package rule

import "math"

const (
	// memory is the most samples that a baseline counts as its weight.
	memory = 2000
	// maxDrift is how far routine probes may raise a baseline. Where other
	// processes share the bottleneck, each probe sees their queue.
	maxDrift = 1.35
)

// A baseline is what a route is like when nothing queues inside it.
type baseline struct {
	latency, spread float64
	weight          float64 // samples behind the latency; zero while unknown
	ceiling         float64 // on what routine probes may raise it to; infinite for a guess
	rate            float64 // the calls a second that it usually serves
	slowest         float64 // a slowly fading maximum of the latency
	// settled is false while all that is known is the first few calls to end,
	// which are the quickest.
	settled bool

	block, previous window
}

// observe learns from a window with no limit in force. It takes a latency only
// once that has stopped rising, which under overload it never does.
func (b *baseline) observe(w *window) {
	if b.weight == 0 {
		b.replace(w)
		b.ceiling = math.Inf(1)
	}
	b.block.add(w)
	k := &b.block
	// A busy route need not wait, and until it settles each of its calls takes the group's lock.
	plenty := k.count >= 12 && k.length >= 0.1 || k.count >= memory
	if !b.settled && plenty && k.length >= 4*k.latency() && k.timeouts == 0 && k.balanced() {
		b.replace(k)
		b.settled, b.ceiling = true, b.drifted()
		b.rate = k.started / k.length
	}
	if b.block.count < 24 || b.block.length < max(0.25, 4*b.block.latency()) {
		return
	}
	steady := b.previous.count > 0 && b.block.latency() <= 1.02*b.previous.latency()
	both := b.previous
	both.add(&b.block)
	b.previous, b.block = b.block, window{}
	b.slowest *= 0.999
	b.rate += (b.previous.served() - b.rate) / 3
	if steady && 10*both.timeouts < both.count {
		if b.previous.latency() < 0.7*both.latency() {
			both = b.previous // the older block was a disturbance
		}
		b.learn(&both)
		b.ceiling = b.drifted()
		b.rate = both.started / both.length
	}
}

// learn takes in a window known to be free of queueing.
func (b *baseline) learn(w *window) {
	if b.settled && math.Abs(w.latency()/b.latency-1) < 0.05+3*w.noise() {
		b.weight = min(b.weight+w.count, memory)
		share := min(w.count/b.weight, 1)
		b.latency += share * (w.latency() - b.latency)
		b.spread += share * (w.spread() - b.spread)
	} else {
		b.replace(w)
	}
	b.settled = true
}

// guess takes a latency that w may be too short to vouch for.
func (b *baseline) guess(latency float64, w *window) {
	b.latency, b.weight, b.settled, b.ceiling = latency, max(w.count, 4), true, math.Inf(1)
	if w.count >= 8 {
		b.spread = w.spread()
	}
}

func (b *baseline) drifted() float64 { return maxDrift * b.latency * (1 + 2*b.noise()) }

func (b *baseline) guessed() bool { return math.IsInf(b.ceiling, 1) }

func (b *baseline) replace(w *window) {
	b.latency, b.spread, b.weight = w.latency(), w.spread(), w.count
}

// noise is the standard error of the latency, as a share of it.
func (b *baseline) noise() float64 { return b.spread / math.Sqrt(b.weight) }

// square is the mean of the squared latency.
func (b *baseline) square() float64 { return b.latency * b.latency * (1 + b.spread*b.spread) }

// comparable reports whether w is long enough to compare with the baseline.
func (b *baseline) comparable(w *window) bool {
	return w.count >= min(6+8*b.spread*b.spread, 64) && w.length >= max(0.004, b.latency/10) ||
		w.count >= 3 && w.length >= 0.15
}

// inflated reports whether w is slower than chance explains.
func (b *baseline) inflated(w *window) bool {
	return w.latency() > b.latency*(1.15+2*b.spread/math.Sqrt(w.count))+0.0005
}

// due is the latency beyond which a call is late: three deviations, and a margin.
func (b *baseline) due() float64 { return b.latency*(1.1+3*b.spread) + 0.002 }

// surged reports whether so many calls in so long are more than usual.
func (b *baseline) surged(calls, length float64) bool { return surged(calls, b.rate*length) }

func surged(calls, usual float64) bool { return calls > 1.25*usual+3*math.Sqrt(usual) }

// inFlight is the usual number of calls in flight.
func (b *baseline) inFlight() float64 { return b.rate * b.latency }
