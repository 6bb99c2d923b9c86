package metrics

import (
	"cmp"
	"context"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/limiter"
)

func (m *side) onEvent(e interceptor.Event) {
	m.transitions.Add(context.Background(), 1,
		m.at(place{e.Target, e.Method}).with(tag{policyKey, string(e.Policy)}, tag{stateKey, string(e.To)}, shadow(e.Shadow)))
}

func (m *side) onCall(ctx context.Context, e interceptor.CallEvent) {
	at := m.at(place{e.Target, e.Method})
	if e.Waited > 0 {
		m.queueWait.Record(ctx, e.Waited.Seconds(), at.with())
	}
	if e.Refused == 0 {
		return
	}
	tags := [...]tag{
		{policyKey, string(policyOf(e.Refused))},
		{reasonKey, e.Refused.String()},
		{priorityKey, cmp.Or(e.Priority, limiter.Normal).String()},
		shadow(e.Shadow),
	}
	m.refusals.Add(ctx, 1, at.with(tags[:]...))
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		mark(span, "spillway.refusal", series{place{e.Target, e.Method}, tags}.keyValues())
	}
}

// mark adds an event rather than attributes or a status: on a client the span is
// the caller's, which may cover many calls and may well succeed.
func mark(span trace.Span, name string, attrs []attribute.KeyValue) {
	for i, attr := range attrs {
		if attr.Value.Type() == attribute.STRING {
			attrs[i] = attr.Key.String(printable(attr.Value.AsString()))
		}
	}
	span.AddEvent(name, trace.WithAttributes(attrs...))
}

func policyOf(reason interceptor.Reason) interceptor.Policy {
	switch reason {
	case interceptor.BreakerOpen:
		return interceptor.PolicyBreaker
	case interceptor.BulkheadFull:
		return interceptor.PolicyBulkhead
	case interceptor.Throttled:
		return interceptor.PolicyThrottle
	case interceptor.Shed, interceptor.TenantShed:
		return interceptor.PolicyShedder
	default:
		return interceptor.Policy(reason.String())
	}
}

func shadow(on bool) tag { return tag{shadowKey, strconv.FormatBool(on)} }
