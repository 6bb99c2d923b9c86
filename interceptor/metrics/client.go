package metrics

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/fallback"
	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/limiter"
)

const ageKey attribute.Key = "spillway.age"

type clientMetrics struct {
	side
	fallbacks   metric.Int64Counter
	fallbackAge metric.Float64Histogram

	breakerState, targetInFlight, targetLimit, ejected metric.Int64Observable
}

func reportClient(r *registrar, client *interceptor.Client) {
	const prefix = "spillway.client."
	m := &clientMetrics{
		side:      newSide(r, prefix),
		fallbacks: r.counter(prefix+"fallbacks", "{call}", "Calls that a fallback answered, by its source."),
		fallbackAge: r.seconds(prefix+"fallback.age", "How old the cached replies that answered were.",
			0.1, 1, 5, 15, 60, 300, 900, 3600, 21600, 86400),

		breakerState:   r.level(prefix+"breaker.state", "{breaker}", "1 for the state that a breaker is in, and 0 for the others."),
		targetInFlight: r.level(prefix+"target.in_flight", "{call}", "Unary calls, or streams, that are running on a target."),
		targetLimit:    r.level(prefix+"target.limit", "{call}", "How many unary calls, or streams, may run on a target."),
		ejected:        r.level(prefix+"endpoints.ejected", "{endpoint}", "Endpoints that the balancer leaves out."),
	}
	r.collect(func(o metric.Observer) { m.observe(o, client.Snapshot()) })
	r.listen(client.Listen, interceptor.Listener{OnEvent: m.onEvent, OnCall: m.onCall})
}

func (m *clientMetrics) observe(o metric.Observer, s interceptor.ClientSnapshot) {
	o.ObserveInt64(m.unmatched, int64(len(s.Unmatched)))
	o.ObserveInt64(m.stale, oneIf(s.ReloadError != ""))
	for _, t := range s.Targets {
		at := place{target: t.Target}
		o.ObserveInt64(m.ejected, int64(len(t.Ejected)), m.of(at))
		for kind, bulkhead := range map[string]limiter.BulkheadStats{"unary": t.Calls, "stream": t.Streams} {
			o.ObserveInt64(m.targetInFlight, int64(bulkhead.InFlight), m.of(at, tag{kindKey, kind}))
			o.ObserveInt64(m.targetLimit, int64(bulkhead.Limit), m.of(at, tag{kindKey, kind}))
		}
	}
	for i := range s.Methods {
		m.observeMethod(o, &s.Methods[i])
	}
}

func (m *clientMetrics) observeMethod(o metric.Observer, s *interceptor.ClientMethodSnapshot) {
	at := place{s.Target, s.Method}
	m.observeCalls(o, at, calls{
		served: s.Served, failed: s.Failed, ignored: s.Ignored, refused: s.Refused,
		inFlight: s.Bulkhead.InFlight, limit: s.Bulkhead.Limit, queued: s.Bulkhead.Waiting,
	})
	m.observeStreams(o, at, s.Streams)
	if s.BreakerMode == interceptor.Off {
		return
	}
	for _, state := range [...]breaker.State{breaker.Closed, breaker.Open, breaker.HalfOpen} {
		o.ObserveInt64(m.breakerState, oneIf(s.Breaker.State == state),
			m.of(at, tag{stateKey, state.String()}, shadow(s.BreakerMode == interceptor.Shadow)))
	}
}

func (m *clientMetrics) onCall(ctx context.Context, e interceptor.CallEvent) {
	m.side.onCall(ctx, e)
	if e.Fallback == "" {
		return
	}
	at, source := place{e.Target, e.Method}, tag{sourceKey, e.Fallback}
	m.fallbacks.Add(ctx, 1, m.of(at, source))
	if e.Fallback == string(fallback.FromCache) {
		m.fallbackAge.Record(ctx, e.FallbackAge.Seconds(), m.of(at))
	}
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		mark(span, "spillway.fallback", append(series{at, [4]tag{source}}.keyValues(), ageKey.Float64(e.FallbackAge.Seconds())))
	}
}
