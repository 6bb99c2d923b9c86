package interceptor

import (
	"context"
	"slices"
	"sync"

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
	call := clientCall{name: method, kind: unaryCall}
	call.method, call.settings = c.lookup(cc, method)
	if call.settings.TimeoutMode == Enforce {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, call.settings.Timeout)
		defer cancel()
	}

	defer call.close()
	outgoing, err := call.admit(ctx)
	if err != nil {
		return neverSent(opts, err)
	}
	catcher := trailerCatchers.Get().(*trailerCatcher)
	err = invoker(outgoing, method, req, reply, cc, catcher.join(opts)...)
	trailer := catcher.recycle()
	call.release()

	if call.settings.TimeoutMode == Shadow && breaker.Now().Sub(call.start) > call.settings.Timeout {
		call.method.wouldTimeOut.Add(1)
	}
	if err == nil {
		call.succeed()
		return nil
	}
	e := ending{err, trailer}
	call.fail(ctx, e, false)
	return call.callerError(e)
}

// A trailerCatcher adds a grpc.Trailer option to a unary call without
// allocating. grpc keeps no hold on the options of one that has returned.
type trailerCatcher struct {
	trailer metadata.MD
	option  grpc.CallOption
	opts    []grpc.CallOption
}

var trailerCatchers = sync.Pool{New: func() any {
	t := new(trailerCatcher)
	t.option = grpc.Trailer(&t.trailer)
	return t
}}

func (t *trailerCatcher) join(opts []grpc.CallOption) []grpc.CallOption {
	t.opts = append(append(t.opts[:0], opts...), t.option)
	return slices.Clip(t.opts)
}

// recycle returns the trailer, and t to the pool.
func (t *trailerCatcher) recycle() metadata.MD {
	trailer := t.trailer
	t.trailer = nil
	clear(t.opts)
	trailerCatchers.Put(t)
	return trailer
}
