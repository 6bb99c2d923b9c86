package metrics

import (
	"context"
	"errors"
	"sync"

	"go.opentelemetry.io/otel/metric"

	"github.com/spillway/spillway/interceptor"
)

// A registrar makes instruments, gathering their errors and the means to stop them.
type registrar struct {
	meter       metric.Meter
	observables []metric.Observable // made since the last call of collect
	err         error

	once  sync.Once
	stops []func() error
}

// total makes a count that only grows, and is read from a snapshot.
func (r *registrar) total(name, unit, about string) *observable {
	total, err := r.meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(about))
	r.observables, r.err = append(r.observables, total), errors.Join(r.err, err)
	return &observable{total}
}

// level makes a count that goes up and down, and is read from a snapshot. Unlike
// a gauge it adds up, as it must where methods share a series.
func (r *registrar) level(name, unit, about string) *observable {
	level, err := r.meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(about))
	r.observables, r.err = append(r.observables, level), errors.Join(r.err, err)
	return &observable{level}
}

// counter makes a count of events.
func (r *registrar) counter(name, unit, about string) metric.Int64Counter {
	counter, err := r.meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(about))
	r.err = errors.Join(r.err, err)
	return counter
}

// seconds makes a histogram of times.
func (r *registrar) seconds(name, about string, bounds ...float64) metric.Float64Histogram {
	histogram, err := r.meter.Float64Histogram(name,
		metric.WithUnit("s"), metric.WithDescription(about), metric.WithExplicitBucketBoundaries(bounds...))
	r.err = errors.Join(r.err, err)
	return histogram
}

// collect has observe read the totals and levels made so far, at each collection.
func (r *registrar) collect(observe func(tally)) {
	registration, err := r.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		sums := tally{}
		observe(sums)
		sums.report(o)
		return nil
	}, r.observables...)
	r.observables, r.err = nil, errors.Join(r.err, err)
	if registration != nil {
		r.stops = append(r.stops, registration.Unregister)
	}
}

func (r *registrar) listen(listen func(interceptor.Listener) (stop func()), l interceptor.Listener) {
	stop := listen(l)
	r.stops = append(r.stops, func() error {
		stop()
		return nil
	})
}

func (r *registrar) stop() (err error) {
	r.once.Do(func() {
		for _, stop := range r.stops {
			err = errors.Join(err, stop())
		}
	})
	return err
}
