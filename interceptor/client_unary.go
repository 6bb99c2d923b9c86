package interceptor

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/wire"
)

// guardUnary applies the timeout, the throttle, the breaker and the bulkheads.
func (c *Client) guardUnary(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if wire.IsHealthCheck(method) || ctx.Err() != nil {
		return invoker(ctx, method, req, reply, cc, opts...)
	}
	scratch := c.scratch.Get().(*unaryScratch)
	var call clientCall
	call.name, call.start = method, breaker.Now()
	call.method, call.settings = scratch.lookup(c, cc, method, call.start)
	if call.settings.TimeoutMode == Enforce {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, call.settings.Timeout)
		defer cancel()
	}

	defer call.close()
	outgoing, err := call.admit(ctx)
	if err != nil {
		c.scratch.Put(scratch)
		return neverSent(opts, err)
	}
	err = invoker(outgoing, method, req, reply, cc, scratch.withTrailer(opts)...)
	trailer := scratch.takeTrailer()
	c.scratch.Put(scratch)
	call.release()

	if call.settings.TimeoutMode == Shadow && breaker.Now().Sub(call.start) > call.settings.Timeout {
		call.method.wouldTimeOut.Add(1)
	}
	if err == nil {
		call.succeed()
		return nil
	}
	tellFallback(opts, trailer)
	e := ending{err, trailer}
	call.fail(ctx, e, false)
	return call.callerError(e)
}

// A unaryScratch is the pooled memory of a unary call, which so allocates
// nothing. grpc keeps no hold on the options of a call that has returned.
type unaryScratch struct {
	trailer metadata.MD
	catch   grpc.CallOption // fills in trailer
	opts    []grpc.CallOption

	// The registry's last answer, which is good for a while: only a method that
	// has not been asked for in minutes is evicted.
	method  *clientMethod
	foundAt breaker.Instant
}

func newUnaryScratch() any {
	u := new(unaryScratch)
	u.catch = grpc.Trailer(&u.trailer)
	return u
}

// lookup is [Client.lookup], without the hashing when a method is called again.
func (u *unaryScratch) lookup(c *Client, cc *grpc.ClientConn, name string, now breaker.Instant) (*clientMethod, *clientSettings) {
	if m := u.method; m != nil && m.name == name && m.target.name == targetOf(cc) && now.Sub(u.foundAt) < time.Second {
		return m, m.settings()
	}
	m, s := c.lookup(cc, name)
	u.method, u.foundAt = m, now
	return m, s
}

// withTrailer returns opts and the option that catches the trailer.
func (u *unaryScratch) withTrailer(opts []grpc.CallOption) []grpc.CallOption {
	if len(u.opts) != len(opts)+1 {
		u.opts = slices.Grow(u.opts[:0], len(opts)+1)[:len(opts)+1]
	}
	for i, opt := range opts { //nolint:staticcheck // For one or two, a loop is faster than copy.
		u.opts[i] = opt
	}
	u.opts[len(opts)] = u.catch
	return slices.Clip(u.opts)
}

// takeTrailer returns the trailer, and lets go of it and of the caller's options.
func (u *unaryScratch) takeTrailer() metadata.MD {
	for i := range len(u.opts) - 1 {
		u.opts[i] = nil
	}
	trailer := u.trailer
	u.trailer = nil
	return trailer
}
