package interceptor

import (
	"context"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/ejection"
	"github.com/spillway/spillway/internal/outcome"
)

// Ejection is an endpoint that the balancer of package breaker/balancer leaves out.
type Ejection struct {
	// Endpoint is its address, or its addresses joined by commas.
	Endpoint string
	Since    time.Time
	Why      string
}

func (t *clientTarget) ejections() (all []Ejection) {
	for _, c := range t.board.Ejections() {
		all = append(all, Ejection{Endpoint: c.Endpoint, Since: c.At, Why: c.Why})
	}
	return all
}

// newBoard returns the board on which balancers report a target's endpoints.
func (c *Client) newBoard(target string) *ejection.Board {
	return &ejection.Board{OnChange: func(change ejection.Change) {
		c.event(Event{
			Time: change.At, Policy: PolicyBalancer, Target: target, Endpoint: change.Endpoint,
			From: State(change.From), To: State(change.To), Why: change.Why, Level: change.Level(),
		})
	}}
}

// forBalancer returns a context that tells the balancer about the call.
func (c *clientCall) forBalancer(ctx context.Context) context.Context {
	return ejection.WithCall(ctx, ejection.Call{
		Board: c.method.target.board, Rules: c.settings, Method: c.name,
		Stream: c.kind == streamCall, Heard: c.heard, HangAfter: c.hangAfter(ctx), Needs: c.method.latency.needs(),
	})
}

// Judge implements [ejection.Rules].
func (s *clientSettings) Judge(err error, trailer metadata.MD) outcome.Kind {
	e := ending{err, trailer}
	if reason := e.refusal(s); reason == Shed {
		return outcome.Refused
	} else if reason != 0 {
		return outcome.Neutral
	}
	switch s.classify(err, e.outcome(s)) {
	case breaker.Success:
		return outcome.Success
	case breaker.Failure:
		return outcome.Failure
	default:
		return outcome.Neutral
	}
}
