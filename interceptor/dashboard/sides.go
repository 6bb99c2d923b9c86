package dashboard

import (
	"time"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/limiter"
)

func clientSide(client *interceptor.Client) side {
	snap := client.Snapshot()
	s := side{Name: "Client", Unmatched: snap.Unmatched, ReloadError: snap.ReloadError, Config: settingsOf(client.Config())}
	for _, t := range snap.Targets {
		s.addBulkhead("calls to "+t.Target, t.Calls)
		s.addBulkhead("streams to "+t.Target, t.Streams)
		for _, e := range t.Ejected {
			s.Ejected = append(s.Ejected, ejection{Target: t.Target, Endpoint: e.Endpoint, Since: e.Since, Why: e.Why})
		}
	}
	s.Methods = make([]method, len(snap.Methods))
	for i := range snap.Methods {
		m := &snap.Methods[i]
		s.Methods[i] = method{
			Target: m.Target, Method: m.Method,
			Served: m.Served, Failed: m.Failed, Refused: total(m.Refused), Degraded: m.Degraded,
			WouldRefuse: total(m.WouldRefuse), WouldDegrade: m.WouldDegrade, WouldTimeOut: m.WouldTimeOut,
			PeakInFlight: m.Bulkhead.Peak, LatencyMs: milliseconds(m.Latency.P50), P99Ms: milliseconds(m.Latency.P99),
		}
		if m.BreakerMode != interceptor.Off {
			s.Methods[i].setBreaker(m, snap.Time)
		}
		// Every method has a bulkhead, and most never come near it.
		if m.Bulkhead.Peak >= m.Bulkhead.Limit/10 {
			s.addBulkhead(m.Method+" on "+m.Target, m.Bulkhead)
		}
		s.addStreams(m.Target, m.Method, m.Streams)
	}
	return s
}

func (m *method) setBreaker(snap *interceptor.ClientMethodSnapshot, now time.Time) {
	b := snap.Breaker
	m.Breaker, m.Why, m.Since, m.Forced = b.State.String(), b.Why, b.Since, b.Forced
	m.Shadow = snap.BreakerMode == interceptor.Shadow
	if b.RetryAfter > 0 {
		m.OpenUntil = now.Add(b.RetryAfter)
	}
}

func serverSide(server *interceptor.Server) side {
	snap, cfg := server.Snapshot(), server.Config()
	s := side{Name: "Server", Unmatched: snap.Unmatched, ReloadError: snap.ReloadError, Config: settingsOf(cfg)}
	s.Limits = []limit{{Name: "all methods", Limit: cfg.Shedder.Limit, Queued: snap.Shedder.Waiting}}
	s.Methods = make([]method, len(snap.Methods))
	for i := range snap.Methods {
		m := &snap.Methods[i]
		s.Methods[i] = method{
			Method: m.Method, Shedding: m.Shedding, Shadow: m.Mode == interceptor.Shadow,
			Served: m.Served, Failed: m.Failed, Refused: total(m.Refused), WouldRefuse: total(m.WouldRefuse),
			PeakInFlight: m.Route.Peak, Limit: m.Route.Limit, LatencyMs: milliseconds(m.Route.Latency),
		}
		s.Limits[0].InFlight += max(0, m.Route.InFlight-m.Streams.Open)
		if m.Route.Limit > 0 || m.Route.InFlight > 0 {
			s.Limits = append(s.Limits, limit{Name: m.Method, Limit: m.Route.Limit, InFlight: m.Route.InFlight, Queued: m.Route.Waiting})
		}
		s.addStreams("", m.Method, m.Streams)
	}
	s.addBulkhead("all streams", snap.Streams)
	return s
}

// addBulkhead leaves out a bulkhead that has never been used.
func (s *side) addBulkhead(name string, b limiter.BulkheadStats) {
	if b.Peak > 0 {
		s.Limits = append(s.Limits, limit{Name: name, Limit: b.Limit, InFlight: b.InFlight, Queued: b.Waiting})
	}
}

func (s *side) addStreams(target, method string, st interceptor.StreamStats) {
	if st != (interceptor.StreamStats{}) {
		s.Streams = append(s.Streams, stream{
			Target: target, Method: method, Open: st.Open, Demand: st.Demand,
			Backlog: st.Backlog, BacklogBytes: st.BacklogBytes, Dropped: st.Dropped, Stalls: st.Stalls,
		})
	}
}

func total(byReason map[interceptor.Reason]uint64) (n uint64) {
	for _, count := range byReason {
		n += count
	}
	return n
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
