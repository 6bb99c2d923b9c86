package dashboard

import (
	"log/slog"
	"time"

	"github.com/spillway/spillway/interceptor"
)

// A snapshot is the JSON that the page draws. Counters are cumulative, and
// whatever is zero or empty is left out.
type snapshot struct {
	Time   time.Time `json:"time"`
	Sides  []side    `json:"sides"`
	Events []event   `json:"events,omitempty"`
}

// A side is the client or the server.
type side struct {
	Name      string     `json:"name"`
	Limits    []limit    `json:"limits,omitempty"`
	Methods   []method   `json:"methods,omitempty"`
	Streams   []stream   `json:"streams,omitempty"`
	Ejected   []ejection `json:"ejected,omitempty"`
	Unmatched []string   `json:"unmatched,omitempty"`
	Config    []setting  `json:"config,omitempty"`

	ReloadError string `json:"reloadError,omitzero"`
}

// A limit bounds the calls in flight.
type limit struct {
	Name     string `json:"name"`
	Limit    int    `json:"limit,omitzero"`
	InFlight int    `json:"inFlight,omitzero"`
	Queued   int    `json:"queued,omitzero"`
}

type method struct {
	Target string `json:"target,omitzero"`
	Method string `json:"method"`

	Breaker   string    `json:"breaker,omitzero"`
	Forced    bool      `json:"forced,omitzero"`
	Shedding  bool      `json:"shedding,omitzero"`
	Shadow    bool      `json:"shadow,omitzero"`
	Why       string    `json:"why,omitzero"`
	Since     time.Time `json:"since,omitzero"`
	OpenUntil time.Time `json:"openUntil,omitzero"`

	Served       uint64  `json:"served,omitzero"`
	Failed       uint64  `json:"failed,omitzero"`
	Refused      uint64  `json:"refused,omitzero"`
	WouldRefuse  uint64  `json:"wouldRefuse,omitzero"`
	Degraded     uint64  `json:"degraded,omitzero"`
	WouldDegrade uint64  `json:"wouldDegrade,omitzero"`
	WouldTimeOut uint64  `json:"wouldTimeOut,omitzero"`
	PeakInFlight int     `json:"peakInFlight,omitzero"`
	Limit        int     `json:"limit,omitzero"`
	LatencyMs    float64 `json:"latencyMs,omitzero"`
	P99Ms        float64 `json:"p99Ms,omitzero"`
}

// A stream sums the streams of one method.
type stream struct {
	Target       string `json:"target,omitzero"`
	Method       string `json:"method"`
	Open         int    `json:"open,omitzero"`
	Demand       int64  `json:"demand,omitzero"`
	Backlog      int    `json:"backlog,omitzero"`
	BacklogBytes int    `json:"backlogBytes,omitzero"`
	Dropped      uint64 `json:"dropped,omitzero"`
	Stalls       uint64 `json:"stalls,omitzero"`
}

type ejection struct {
	Target   string    `json:"target"`
	Endpoint string    `json:"endpoint"`
	Since    time.Time `json:"since"`
	Why      string    `json:"why"`
}

type event struct {
	Time     time.Time `json:"time"`
	Policy   string    `json:"policy"`
	Target   string    `json:"target,omitzero"`
	Method   string    `json:"method,omitzero"`
	Endpoint string    `json:"endpoint,omitzero"`
	From     string    `json:"from,omitzero"`
	To       string    `json:"to"`
	Why      string    `json:"why,omitzero"`
	Worse    bool      `json:"worse,omitzero"`
	Shadow   bool      `json:"shadow,omitzero"`
}

func eventOf(e interceptor.Event) event {
	return event{
		Time: e.Time, Policy: string(e.Policy), Target: e.Target, Method: e.Method, Endpoint: e.Endpoint,
		From: string(e.From), To: string(e.To), Why: e.Why, Worse: e.Level > slog.LevelInfo, Shadow: e.Shadow,
	}
}
