package rule

// A mark is how many calls had started by an instant.
type mark struct{ at, started float64 }

// A history is the latest marks, newest first.
type history [24]mark

func (h *history) add(m mark) {
	copy(h[1:], h[:])
	h[0] = m
}

// before returns the newest mark made no later than at, or else the oldest.
func (h *history) before(at float64) mark {
	for _, m := range h {
		if m.at <= at {
			return m
		}
	}
	return h[len(h)-1]
}

// A pace is the recent throughput of the calls that did not time out.
type pace struct{ count, length float64 }

func (p *pace) add(w *window, latency float64) {
	if w.timeouts == 0 {
		keep := max(1-w.count/32, 1-w.length/latency, 0.5)
		p.count, p.length = keep*p.count+w.count, keep*p.length+w.length
	}
}

func (p *pace) rate() float64 { return p.count / max(p.length, 1e-6) }
