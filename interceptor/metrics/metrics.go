// Package metrics reports what a Spillway client or server does as
// OpenTelemetry metrics, and marks the span of a call that was refused or
// answered by a fallback.
//
// A healthy call pays nothing for it: counts and levels are read from a
// snapshot when metrics are collected, and only a call that a policy acted on
// is recorded as it happens. docs/metrics.md lists the metrics, and alerts.yaml
// in this folder has Prometheus alerts on them.
package metrics

import (
	"errors"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/spillway/spillway/interceptor"
)

const scope = "github.com/spillway/spillway/interceptor/metrics"

// Options says what to report, and where.
type Options struct {
	// Client and Server are reported on. One of them may be nil.
	Client *interceptor.Client
	Server *interceptor.Server
	// MeterProvider gets the metrics. Nil means the global one.
	MeterProvider metric.MeterProvider
}

// Register starts reporting, until stop is called. A program that reports for as
// long as it runs need not call stop. If several clients or servers report to
// one provider, series with the same attributes add up.
func Register(opts Options) (stop func() error, err error) {
	if opts.Client == nil && opts.Server == nil {
		return nil, errors.New("metrics: Options.Client and Options.Server are both nil, want at least one")
	}
	if opts.MeterProvider == nil {
		opts.MeterProvider = otel.GetMeterProvider()
	}
	r := &registrar{meter: opts.MeterProvider.Meter(scope)}
	if opts.Client != nil {
		reportClient(r, opts.Client)
	}
	if opts.Server != nil {
		reportServer(r, opts.Server)
	}
	if r.err != nil {
		return nil, errors.Join(r.err, r.stop())
	}
	return r.stop, nil
}
