package balancer

import (
	"context"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/balancer"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/ejection"
	"github.com/spillway/spillway/internal/outcome"
	"github.com/spillway/spillway/internal/wire"
)

// An attempt is one try of a call on one endpoint. Each of grpc's retries is another.
type attempt struct {
	ctx      context.Context
	known    *ejection.Call // nil without a Client
	start    breaker.Instant
	endpoint *endpoint
	permit   breaker.Permit
	endTrial func()      // may be nil
	decided  atomic.Bool // whoever sets it ends the permit
}

func (a *attempt) isStream() bool { return a.known != nil && a.known.Stream }

func (a *attempt) begin(e *endpoint, mayLast bool) {
	a.endpoint = e
	if !a.isStream() {
		e.weight.unanswered.Add(1)
	}
	// A balancer is told of a stream only at its end. Where all calls are streams,
	// a probe that is still open must do, or the endpoint would never return.
	if probe := a.permit.Probe(); a.isStream() || mayLast && probe {
		a.endTrial = e.trial.Start(a.start, func() {
			if (probe || a.known.Heard.Load()) && !a.decided.Swap(true) {
				e.weight.raise()
				a.permit.Done(breaker.Success)
			}
		})
	}
}

func (a *attempt) done(info balancer.DoneInfo) {
	if a.endTrial != nil {
		a.endTrial()
	}
	weight := &a.endpoint.weight
	if info.BytesReceived {
		weight.unanswered.Store(0)
	}
	if a.decided.Swap(true) {
		return
	}
	if a.permit.Probe() {
		a.endpoint.askAt.Store(int64(a.start))
	}
	switch a.judge(info) {
	case outcome.Success:
		weight.raise()
		a.permit.Done(breaker.Success)
	case outcome.Failure:
		weight.lower()
		if cause := status.Code(info.Err).String(); a.isStream() {
			a.endpoint.trial.Fail(&a.permit, a.start, cause)
		} else {
			a.permit.Fail(cause)
		}
	case outcome.Refused:
		weight.lower()
		a.permit.Done(breaker.Ignored)
	case outcome.Neutral:
		a.permit.Done(breaker.Ignored)
	}
}

// judge returns outcome.Refused only if this endpoint shed the call.
func (a *attempt) judge(info balancer.DoneInfo) outcome.Kind {
	if info.Err == nil {
		if !info.BytesReceived { // grpc found the connection gone, or gave the attempt up
			return outcome.Neutral
		}
		return outcome.Success
	}
	code, took := status.Code(info.Err), breaker.Now().Sub(a.start)
	old, endedByServer := took >= outcome.ProvenAfter, len(info.Trailer) > 0
	switch {
	case a.isStream() && old && info.BytesReceived:
		return outcome.Success
	case code == codes.Unavailable && old && !endedByServer && (a.known == nil || a.isStream()):
		return outcome.Neutral // a restart cuts every watch at once
	case code == codes.DeadlineExceeded && info.BytesReceived && !endedByServer && (a.known == nil || a.isStream()):
		return outcome.Neutral // a stream that had answered, and may have gone unread
	case code == codes.DeadlineExceeded && a.hopeless(took):
		return outcome.Neutral
	case a.known != nil:
		return a.known.Rules.Judge(info.Err, info.Trailer)
	}
	switch refusal := wire.RefusalOf(info.Trailer); {
	case refusal == wire.Tenant, refusal == wire.Downstream, outcome.IsLocalFault(status.Convert(info.Err), info.Trailer):
		return outcome.Neutral
	default:
		return outcome.Of(code, refusal)
	}
}

// hopeless reports whether the attempt began with less time than the method normally needs.
func (a *attempt) hopeless(took time.Duration) bool {
	deadline, ok := a.ctx.Deadline()
	return ok && a.known != nil && time.Until(deadline)+took <= a.known.Needs
}
