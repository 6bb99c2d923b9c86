package metrics

import (
	"go.opentelemetry.io/otel/metric"

	"github.com/spillway/spillway/interceptor"
)

type serverMetrics struct {
	side
	shedding, forProcessor, streamsInFlight, streamsLimit metric.Int64Observable
}

func reportServer(r *registrar, server *interceptor.Server) {
	const prefix = "spillway.server."
	m := &serverMetrics{
		side:            newSide(r, prefix),
		shedding:        r.level(prefix+"shedding", "{method}", "1 while a method's calls are being shed, and 0 otherwise."),
		forProcessor:    r.level(prefix+"processor.queued", "{call}", "Calls that are waiting for the processor."),
		streamsInFlight: r.level(prefix+"streams.in_flight", "{stream}", "Streams that are open, over all methods."),
		streamsLimit:    r.level(prefix+"streams.limit", "{stream}", "How many streams may be open, over all methods."),
	}
	r.collect(func(o metric.Observer) { m.observe(o, server.Snapshot()) })
	r.listen(server.Listen, interceptor.Listener{OnEvent: m.onEvent, OnCall: m.onCall})
}

func (m *serverMetrics) observe(o metric.Observer, s interceptor.ServerSnapshot) {
	o.ObserveInt64(m.unmatched, int64(len(s.Unmatched)))
	o.ObserveInt64(m.stale, oneIf(s.ReloadError != ""))
	o.ObserveInt64(m.forProcessor, int64(s.Shedder.WaitingForProcessor))
	o.ObserveInt64(m.streamsInFlight, int64(s.Streams.InFlight))
	o.ObserveInt64(m.streamsLimit, int64(s.Streams.Limit))
	for i := range s.Methods {
		method := &s.Methods[i]
		at := place{method: method.Method}
		m.observeCalls(o, at, calls{
			served: method.Served, failed: method.Failed, ignored: method.Ignored, refused: method.Refused,
			inFlight: method.Route.InFlight, limit: method.Route.Limit, queued: method.Route.Waiting,
		})
		m.observeStreams(o, at, method.Streams)
		o.ObserveInt64(m.shedding, oneIf(method.Shedding), m.of(at, shadow(method.Mode == interceptor.Shadow)))
	}
}
