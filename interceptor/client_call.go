package interceptor

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/request"
	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/limiter"
)

// A clientCall holds the permits of one call, unary or stream. After admit it is
// either released and judged, or closed. It is not safe for concurrent use.
type clientCall struct {
	method   *clientMethod
	settings *clientSettings
	name     string
	kind     callKind
	heard    *atomic.Bool // a stream's; nil for a unary call

	request  *request.Request
	priority limiter.Priority
	start    breaker.Instant
	timed    bool

	owesThrottle        bool
	breaker             breaker.Permit
	ownSeat, sharedSeat seat
	sent, judged        bool
}

// admit passes the throttle, the breaker and the bulkheads. It returns the
// context to send the call with.
func (c *clientCall) admit(ctx context.Context) (context.Context, error) {
	m, s := c.method, c.settings
	c.request, c.priority = request.From(ctx), limiter.PriorityFrom(ctx)
	rank := c.request.RankAt(m.target.id)
	if m.throttling.lasts() || m.full.lasts() {
		m.endSpells(c.start, s)
	}

	if s.ThrottleMode != Off {
		if !m.throttle.Resting() {
			if rank == 0 {
				rank = request.NewRank()
			}
			if err := c.passThrottle(ctx, rank); err != nil {
				return nil, err
			}
		}
		c.owesThrottle = true
	}
	if s.BreakerMode != Off {
		if err := c.passBreaker(ctx); err != nil {
			return nil, err
		}
	}
	if err := c.passBulkheads(ctx); err != nil {
		return nil, err
	}
	c.timed, c.sent = m.latency.wants(c.start), true
	if m.target.board.Wants(c.start) {
		ctx = c.forBalancer(ctx)
	}
	if c.priority != 0 || rank != 0 {
		ctx = wire.WithPriority(ctx, c.priority, rank)
	}
	return ctx, nil
}

func (c *clientCall) passThrottle(ctx context.Context, rank request.Rank) error {
	m, mode := c.method, c.settings.ThrottleMode
	retryAfter, err := m.throttle.Allow(c.priority, uint8(rank))
	if err == nil {
		return nil
	}
	if m.throttling.begins(c.start) {
		why := fmt.Sprintf("the server is shedding; sending %.0f%% of calls", 100*m.throttle.Stats().Share)
		m.spellBegan(PolicyThrottle, StateThrottling, why, mode)
	}
	return c.refuse(ctx, mode, CallEvent{Refused: Throttled}, err, retryAfter)
}

// hangAfter returns the time after which the call counts as failed, or zero if there is none.
func (c *clientCall) hangAfter(ctx context.Context) time.Duration {
	if _, bounded := ctx.Deadline(); bounded || c.kind == streamCall {
		return 0
	}
	if c.settings.HangAfter != 0 {
		return c.settings.HangAfter
	}
	return c.method.latency.hangAfter()
}

func (c *clientCall) passBreaker(ctx context.Context) (err error) {
	call := breaker.Call{Start: c.start, HangAfter: c.hangAfter(ctx), Stream: c.kind == streamCall}
	if c.breaker, err = c.method.breaker.AllowCall(call); err == nil {
		return nil
	}
	open, _ := errors.AsType[*breaker.OpenError](err)
	return c.refuse(ctx, c.settings.BreakerMode, CallEvent{Refused: BreakerOpen}, openError{open}, open.RetryAfter)
}

// openError leaves out when to try again, which a [Refusal] says itself.
type openError struct{ open *breaker.OpenError }

func (e openError) Error() string {
	return fmt.Sprintf("circuit breaker is %v: %s", e.open.State, e.open.Why)
}

func (e openError) Unwrap() error { return e.open }

// refuse counts and reports a refusal. It returns its error, or nil in shadow mode.
func (c *clientCall) refuse(ctx context.Context, mode Mode, e CallEvent, cause error, retryAfter time.Duration) error {
	if e.Shadow = mode == Shadow; e.Shadow {
		c.method.wouldRefuse[e.Refused].Add(1)
		c.report(ctx, e)
		return nil
	}
	c.method.refused[e.Refused].Add(1)
	c.report(ctx, e)
	return c.refusal(e.Refused, cause, retryAfter)
}

func (c *clientCall) refusal(reason Reason, cause error, retryAfter time.Duration) *Refusal {
	if c.settings.FallbackMode != Enforce { // else the fallback may yet hide it
		c.request.NoteRefusal()
	}
	return &Refusal{Reason: reason, Target: c.method.target.name, Method: c.name, RetryAfter: retryAfter, cause: cause}
}

func (c *clientCall) report(ctx context.Context, e CallEvent) {
	e.Target, e.Method, e.Priority = c.method.target.name, c.method.name, c.priority
	c.method.client.report.call(ctx, e)
}

// callerError returns the error for the caller of a call that failed: a
// [Refusal] if the server refused it.
func (c *clientCall) callerError(e ending) error {
	reason := e.refusal(c.settings)
	if reason == 0 {
		return e.err
	}
	r := c.refusal(reason, limiter.ErrShed, wire.PushbackOf(e.trailer))
	if reason == Downstream {
		r.cause = nil
	}
	// When grpc's last retry is refused in the middle of a send, its error has no status.
	if st, ok := status.FromError(e.err); ok {
		r.remote = st
	}
	return r
}

// succeed judges a call that the server answered well.
func (c *clientCall) succeed() {
	m := c.method
	served := m.served.Add(1)
	c.request.ServedBy(m.target.id)
	if c.timed || c.kind == unaryCall && m.latency.outlasted(c.start) {
		m.latency.add(c.start, c.timed, served, uint64(m.bulkheads[c.kind].stats().InFlight))
	}
	c.judged = true
	if c.owesThrottle {
		m.throttle.Accepted()
	}
	c.breaker.Done(breaker.Success)
}

// fail judges a call that ended in an error. One that is excused would be a
// failure by its status, but the server is not to blame.
func (c *clientCall) fail(ctx context.Context, e ending, excused bool) {
	if reason := e.refusal(c.settings); reason != 0 {
		c.refusedRemotely(ctx, reason, wire.PushbackOf(e.trailer))
		return
	}
	code, result := statusOf(e.err).Code(), e.outcome(c.settings)
	if result == breaker.Failure && (excused || code == codes.DeadlineExceeded && (c.hopeless(ctx) || c.overloaded())) {
		result = breaker.Ignored
	}
	c.judge(c.settings.classify(e.err, result), code.String())
}

// hopeless reports whether the call began with less time than it normally needs.
func (c *clientCall) hopeless(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && time.Until(deadline) <= c.method.latency.needs()-breaker.Now().Sub(c.start)
}

// overloaded reports whether the server, or one behind it, is working and has too much to do.
func (c *clientCall) overloaded() bool {
	return c.method.overload.explainTimeout(c.method.served.Load())
}

func (c *clientCall) refusedRemotely(ctx context.Context, reason Reason, pushback time.Duration) {
	c.method.overload.noteShed()
	if reason == Shed && c.settings.ThrottleMode != Off {
		c.owesThrottle = false
		c.method.throttle.Shed(c.priority, pushback)
	}
	c.method.refused[reason].Add(1)
	c.settle(breaker.Ignored, "")
	c.report(ctx, CallEvent{Refused: reason})
}

func (c *clientCall) judge(result breaker.Outcome, cause string) {
	switch m := c.method; result {
	case breaker.Success:
		c.succeed()
		return
	case breaker.Failure:
		m.failed.Add(1)
	default:
		m.ignored.Add(1)
	}
	c.method.target.board.AskAgain()
	c.settle(result, cause)
}

// settle ends the permits of the throttle and the breaker.
func (c *clientCall) settle(result breaker.Outcome, cause string) {
	c.judged = true
	c.accepted()
	if result == breaker.Failure {
		c.method.trial.Fail(&c.breaker, c.start, cause)
	} else {
		c.breaker.Done(result)
	}
}

// accepted tells the throttle, once, that the server has not shed the call.
func (c *clientCall) accepted() {
	if c.owesThrottle {
		c.owesThrottle = false
		c.method.throttle.Accepted()
	}
}

// release gives up the call's place in the bulkheads. It may be repeated.
func (c *clientCall) release() {
	c.sharedSeat.permit.Release()
	c.ownSeat.permit.Release()
	if c.ownSeat.unheldIn != nil {
		c.sharedSeat.stopWatching()
		c.ownSeat.stopWatching()
	}
}

// close ends the permits of a call that has not been judged: it was refused,
// or if it was sent, it panicked.
func (c *clientCall) close() {
	if !c.judged {
		c.abandon()
	}
}

func (c *clientCall) abandon() {
	c.release()
	if c.sent {
		c.judge(breaker.Failure, "panic")
	} else {
		c.settle(breaker.Ignored, "")
	}
}

// neverSent tells the callbacks among opts that the call has ended, as grpc
// does when it cannot create one, and returns err.
func neverSent(opts []grpc.CallOption, err error) error {
	for _, opt := range opts {
		if o, ok := opt.(grpc.OnFinishCallOption); ok {
			o.OnFinish(err)
		}
	}
	return err
}
