package interceptor

import (
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/internal/check"
)

// Reason says which policy refused a call.
type Reason uint8

const (
	// BreakerOpen is a refusal by the client's breaker: the method is failing.
	BreakerOpen Reason = iota + 1
	// BulkheadFull is a refusal by the client's bulkhead: too many calls are in flight.
	BulkheadFull
	// Throttled is a refusal by the client's throttle: the server would shed the call.
	Throttled
	// Shed is a refusal by an overloaded server.
	Shed
	// TenantShed is a refusal by an overloaded server of a tenant over its share.
	TenantShed
	// Downstream is a refusal that the server met further down and passed on.
	Downstream
)

var reasons = check.Enum[Reason]{"", "breaker_open", "bulkhead_full", "throttled", "shed", "tenant_shed", "downstream"}

// String returns the reason's name, such as "breaker_open".
func (r Reason) String() string { return reasons.Name(r) }

// MarshalText returns the reason's name.
func (r Reason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads a reason's name, in any case.
func (r *Reason) UnmarshalText(text []byte) error { return reasons.Parse(r, text) }

// Refusal is the error of a refused call. It is a gRPC status: Unavailable,
// or ResourceExhausted for a full bulkhead. [errors.Is] matches it against the
// policy's own error, such as breaker.ErrOpen or limiter.ErrShed.
type Refusal struct {
	// Reason says who refused the call.
	Reason Reason
	// Target is the connection's target. It is empty on a server.
	Target string
	// Method is the full name of the method.
	Method string
	// RetryAfter is when another try makes sense. Zero means unknown.
	RetryAfter time.Duration

	cause  error          // the policy's error
	remote *status.Status // what the server sent, if it was the one to refuse
}

// Error formats the refusal as any gRPC status error.
func (r *Refusal) Error() string { return r.GRPCStatus().String() }

// Unwrap returns the error of the policy that refused the call.
func (r *Refusal) Unwrap() error { return r.cause }

// GRPCStatus returns the status, which says who refused, why, and when to try again.
func (r *Refusal) GRPCStatus() *status.Status {
	if r.remote != nil {
		return r.remote
	}
	code := codes.Unavailable
	if r.Reason == BulkheadFull {
		code = codes.ResourceExhausted
	}
	text := "spillway: " + r.Reason.String()
	if r.cause != nil {
		text = "spillway: " + r.cause.Error()
	}
	if r.Target != "" {
		text += " (" + r.Method + " on " + r.Target + ")"
	}
	if r.RetryAfter > 0 {
		text += "; retry in " + max(r.RetryAfter.Round(time.Millisecond), time.Millisecond).String()
	}
	return status.New(code, text)
}
