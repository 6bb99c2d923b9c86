package interceptor

import (
	"cmp"
	"slices"
	"time"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/fallback"
	"github.com/spillway/spillway/limiter"
)

// ClientSnapshot is the state of a [Client] at about one moment. It holds no
// payloads, metadata or cache keys. A method appears with its first call, and
// its counters run from then.
type ClientSnapshot struct {
	Time time.Time
	// Targets are sorted by name, and Methods by target and then name.
	Targets []TargetSnapshot
	Methods []ClientMethodSnapshot
	// Overrides are those in force, from code and from the config.
	Overrides []Override
	// Unmatched are the names in Methods and Overrides that no call has matched.
	Unmatched []string
	// ReloadError is why the last reload of the config failed, or empty if it did not.
	ReloadError string
}

// TargetSnapshot is the state that the methods of a target share.
type TargetSnapshot struct {
	Target string
	// Calls and Streams are its bulkheads. InFlight and Peak include the methods
	// whose bulkhead is in shadow mode or off.
	Calls, Streams limiter.BulkheadStats
	// Ejected is sorted by endpoint.
	Ejected []Ejection
}

// ClientMethodSnapshot is the state of one method on one target.
type ClientMethodSnapshot struct {
	// Method is the full name, or [OtherMethods].
	Target, Method string

	// Each attempt that meets the policies is counted once, in one of these.
	// Served includes business errors, and streams that have proved healthy.
	// Ignored are the calls that say nothing of the server, such as cancelled ones.
	Served, Failed, Ignored uint64
	Refused                 map[Reason]uint64
	// Degraded counts the calls that a fallback answered.
	Degraded uint64

	// What the policies in shadow mode would have done.
	WouldRefuse  map[Reason]uint64
	WouldDegrade uint64
	WouldTimeOut uint64

	// FailureRate is Failed as a share of Served and Failed.
	FailureRate float64
	Latency     Latency

	// The modes in force. That of a timeout or a fallback that is not set is Off.
	TimeoutMode, ThrottleMode, BreakerMode, BulkheadMode, FallbackMode Mode

	Throttle limiter.ThrottleStats
	Breaker  breaker.Stats
	// Bulkhead has the method's calls in flight and their peak, in any mode.
	Bulkhead limiter.BulkheadStats
	// Cache is the size of the fallback's caches, which all targets share.
	Cache fallback.Stats
	// Streams is zero for a unary method.
	Streams StreamStats
}

// Snapshot returns the client's state.
func (c *Client) Snapshot() ClientSnapshot {
	snapshot := ClientSnapshot{Time: time.Now(), ReloadError: c.reload.why()}
	methods := slices.SortedFunc(c.methods.All(), func(a, b *clientMethod) int {
		if a.target != b.target {
			return cmp.Compare(a.target.name, b.target.name)
		}
		return cmp.Compare(a.name, b.name)
	})
	snapshot.Methods = make([]ClientMethodSnapshot, len(methods))
	for i, m := range methods {
		snapshot.Methods[i] = m.snapshot()
		if t := m.target; i == 0 || t != methods[i-1].target {
			snapshot.Targets = append(snapshot.Targets, TargetSnapshot{
				Target: t.name, Calls: t.bulkheads[unaryCall].stats(), Streams: t.bulkheads[streamCall].stats(),
				Ejected: t.ejections(),
			})
		}
	}

	r := c.rules.Load()
	for _, o := range slices.Concat(r.manual, r.config.Overrides) {
		if o.forces() {
			snapshot.Overrides = append(snapshot.Overrides, o)
		}
	}
	snapshot.Unmatched = append(r.methods.unmatched(), unmatchedOverrides(snapshot.Overrides, methods)...)
	slices.Sort(snapshot.Unmatched)
	snapshot.Unmatched = slices.Compact(snapshot.Unmatched)
	return snapshot
}

func (m *clientMethod) snapshot() ClientMethodSnapshot {
	s := m.settings()
	m.endSpells(breaker.Now(), s)
	out := ClientMethodSnapshot{
		Target: m.target.name, Method: m.name,

		Served: m.served.Load(), Failed: m.failed.Load(), Ignored: m.ignored.Load(),
		Refused: countsByReason(m.refused[:]), Degraded: m.degraded.Load(),

		WouldRefuse:  countsByReason(m.wouldRefuse[:]),
		WouldDegrade: m.wouldDegrade.Load(), WouldTimeOut: m.wouldTimeOut.Load(),

		TimeoutMode: s.TimeoutMode, ThrottleMode: s.ThrottleMode, BreakerMode: s.BreakerMode,
		BulkheadMode: s.BulkheadMode, FallbackMode: s.FallbackMode,

		Latency: m.latency.stats(), Throttle: m.throttle.Stats(), Breaker: m.breaker.Stats(),
		Bulkhead: m.bulkheads[unaryCall].stats(), Streams: m.streams.stats(),
	}
	out.FailureRate = failureRate(out.Served, out.Failed)
	// A method is called in one of the two ways.
	if streams := m.bulkheads[streamCall].stats(); streams.Peak > out.Bulkhead.Peak {
		out.Bulkhead, out.Latency = streams, Latency{}
	}
	if s.Fallback != nil {
		out.Cache = s.Fallback.Stats()
	}
	return out
}
