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

	breakerState, targetInFlight, targetLimit, ejected *observable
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
	r.collect(func(sums tally) { m.observe(sums, client.Snapshot()) })
	r.listen(client.Listen, interceptor.Listener{OnEvent: m.onEvent, OnCall: m.onCall})
}

func (m *clientMetrics) observe(sums tally, s interceptor.ClientSnapshot) {
	sums.add(m.unmatched, int64(len(s.Unmatched)), nil)
	sums.add(m.stale, oneIf(s.ReloadError != ""), nil)
	for _, t := range s.Targets {
		at := m.at(place{target: t.Target})
		sums.add(m.ejected, int64(len(t.Ejected)), at.with())
		for kind, bulkhead := range map[string]limiter.BulkheadStats{"unary": t.Calls, "stream": t.Streams} {
			sums.add(m.targetInFlight, int64(bulkhead.InFlight), at.with(tag{kindKey, kind}))
			sums.add(m.targetLimit, int64(bulkhead.Limit), at.with(tag{kindKey, kind}))
		}
	}
	for i := range s.Methods {
		m.observeMethod(sums, &s.Methods[i])
	}
}

func (m *clientMetrics) observeMethod(sums tally, s *interceptor.ClientMethodSnapshot) {
	at := m.at(place{s.Target, s.Method})
	m.observeCalls(sums, at, calls{
		served: s.Served, failed: s.Failed, ignored: s.Ignored, refused: s.Refused,
		inFlight: s.Bulkhead.InFlight, limit: s.Bulkhead.Limit, queued: s.Bulkhead.Waiting,
	})
	m.observeStreams(sums, at, s.Streams)
	if s.BreakerMode == interceptor.Off {
		return
	}
	for _, state := range [...]breaker.State{breaker.Closed, breaker.Open, breaker.HalfOpen} {
		sums.add(m.breakerState, oneIf(s.Breaker.State == state),
			at.with(tag{stateKey, state.String()}, shadow(s.BreakerMode == interceptor.Shadow)))
	}
}

func (m *clientMetrics) onCall(ctx context.Context, e interceptor.CallEvent) {
	m.side.onCall(ctx, e)
	if e.Fallback == "" {
		return
	}
	at, source := m.at(place{e.Target, e.Method}), tag{sourceKey, string(e.Fallback)}
	m.fallbacks.Add(ctx, 1, at.with(source))
	if e.Fallback == fallback.FromCache {
		m.fallbackAge.Record(ctx, e.FallbackAge.Seconds(), at.with())
	}
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		mark(span, "spillway.fallback", append(series{place{e.Target, e.Method}, [4]tag{source}}.keyValues(), ageKey.Float64(e.FallbackAge.Seconds())))
	}
}
