package interceptor

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/outcome"
	"github.com/spillway/spillway/internal/wire"
)

// An ending is how a call that was sent came to fail.
type ending struct {
	err error
	// trailer is empty unless the server ended the call: a reply that is only a
	// status has at least a content type.
	trailer metadata.MD
}

// refusal returns who refused the call, if the server says that somebody did.
func (e ending) refusal(s *clientSettings) Reason {
	switch wire.RefusalOf(e.trailer) {
	case wire.Shed:
		return Shed
	case wire.Tenant:
		return TenantShed
	case wire.Downstream:
		return Downstream
	}
	if len(e.trailer) > 0 && slices.Contains(s.ShedCodes, status.Code(e.err)) {
		return Shed
	}
	return 0
}

// outcome judges an ending that is no refusal by its status alone.
func (e ending) outcome(s *clientSettings) breaker.Outcome {
	st := statusOf(e.err)
	if outcome.IsLocalFault(st, e.trailer) {
		return breaker.Ignored
	}
	kind := outcome.Of(st.Code(), wire.None)
	switch {
	case slices.Contains(s.FailureCodes, st.Code()), kind == outcome.Failure && s.FailureCodes == nil:
		return breaker.Failure
	case kind == outcome.Success:
		return breaker.Success
	default:
		return breaker.Ignored
	}
}

// classify gives the user's classifier the last word.
func (s *clientSettings) classify(err error, byDefault breaker.Outcome) breaker.Outcome {
	if s.Classify == nil {
		return byDefault
	}
	return s.Classify(err, byDefault)
}

// statusOf also understands a context's error, which interceptors may return as it is.
func statusOf(err error) *status.Status {
	if st, ok := status.FromError(err); ok {
		return st
	}
	return status.FromContextError(err)
}

func isRefusal(err error) bool {
	_, ok := errors.AsType[*Refusal](err)
	return ok
}

// over reports whether ctx has ended, even if its timer has yet to say so.
func over(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && time.Until(deadline) <= 0
}
