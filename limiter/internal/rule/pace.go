package rule

// A pace is the recent throughput of the calls that did not time out.
type pace struct{ count, length float64 }

func (p *pace) add(w *window, latency float64) {
	if w.timeouts == 0 {
		keep := max(1-w.count/32, 1-w.length/latency, 0.5)
		p.count, p.length = keep*p.count+w.count, keep*p.length+w.length
	}
}

func (p *pace) rate() float64 { return p.count / max(p.length, 1e-6) }
