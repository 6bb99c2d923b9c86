package interceptor

import (
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/limiter"
)

// A shed's pushback is one of these steps, drawn at random so that retries do not
// come back together.
const (
	minPushback   = 50 * time.Millisecond
	pushbackStep  = 9 * time.Millisecond
	pushbackSteps = 12
)

// A shedKind holds the replies for one cause, one for each pushback. An overloaded
// server sends more of them than of anything else, so they are made once, and are
// few enough to stay in HTTP/2's table of recent headers.
type shedKind [pushbackSteps]struct {
	refusal Refusal
	trailer metadata.MD
}

var (
	overloaded     = newShedKind(Shed, wire.Shed, limiter.ErrShed)
	overShare      = newShedKind(TenantShed, wire.Tenant, limiter.ErrTenantShed)
	tooManyStreams = newShedKind(Shed, wire.Shed, fmt.Errorf("%w: too many open streams", limiter.ErrShed))
)

func newShedKind(reason Reason, marker wire.Refusal, cause error) *shedKind {
	kind := new(shedKind)
	for i := range kind {
		r := Refusal{Reason: reason, RetryAfter: minPushback + time.Duration(i)*pushbackStep, cause: cause}
		r.remote = r.GRPCStatus()
		kind[i].refusal, kind[i].trailer = r, marker.Trailer(r.RetryAfter)
	}
	return kind
}

// refuse marks the call as shed, and returns its error. It sets no header, which
// would stop the caller's retry policy from working.
func (c *serverCall) refuse(kind *shedKind) error {
	reply := &kind[rand.N(pushbackSteps)] //nolint:gosec // It is jitter.
	r := reply.refusal
	r.Method = c.method.name
	c.mark(reply.trailer)
	c.noteShed(r.Reason)
	return &r
}

func (c *serverCall) mark(trailer metadata.MD) {
	// This fails only if the call is over, and then nobody is left to tell.
	_ = grpc.SetTrailer(c.Context, trailer)
}
