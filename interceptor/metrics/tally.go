package metrics

import "go.opentelemetry.io/otel/metric"

// An observable is an instrument that is read from a snapshot. Its address can
// be a map's key, whatever type the provider gave it.
type observable struct{ instrument metric.Int64Observable }

// A tally adds up one collection, so that the provider hears of each series once
// however many methods share it.
type tally map[point]int64

type point struct {
	*observable
	attributes metric.MeasurementOption // from a site, which makes each only once; nil for none
}

func (t tally) add(to *observable, n int64, attributes metric.MeasurementOption) {
	t[point{to, attributes}] += n
}

func (t tally) report(o metric.Observer) {
	for p, n := range t {
		if p.attributes == nil {
			o.ObserveInt64(p.instrument, n)
		} else {
			o.ObserveInt64(p.instrument, n, p.attributes)
		}
	}
}
