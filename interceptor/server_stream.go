package interceptor

import (
	"time"

	"google.golang.org/grpc"

	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/limiter"
)

// shortStream is how long a stream counts as a request. One that lives longer is
// no sample of latency, and hands its permit back unless its limit is fixed.
const shortStream = 2 * time.Second

func (s *Server) guardStream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if wire.IsHealthCheck(info.FullMethod) {
		return handler(srv, stream)
	}
	c, call := s.newCall(stream.Context(), info.FullMethod)
	c.stream, call.Stream = true, true

	if c.settings.Mode != Off {
		place, ok := s.streams.TryAcquire()
		defer place.Release()
		switch {
		case ok:
		case c.settings.Mode == Shadow:
			c.noteShed(Shed)
		default:
			return c.refuse(tooManyStreams)
		}
	}
	permit, err := c.admit(call)
	if err != nil {
		return err
	}
	raise(&c.method.peakStreams, c.method.streams.Add(1))

	ended, fixed := panicked, c.settings.Limit > 0
	short := time.AfterFunc(shortStream, func() {
		if !fixed {
			permit.Done(limiter.Ignored)
		}
	})
	defer func() {
		if short.Stop() {
			permit.Done(ended.sample)
		} else if fixed {
			permit.Done(limiter.Ignored)
		}
		c.method.streams.Add(-1)
		c.method.ended[ended.kind].Add(1)
	}()
	c.noteAdmitted(&permit)
	err = c.serveStream(srv, stream, handler)
	ended = c.finish(err)
	return err
}
