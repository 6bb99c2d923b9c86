package interceptor

import (
	"time"

	"google.golang.org/grpc"

	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/limiter"
)

// shortStream is how long a stream counts as a request. One that lives longer
// hands its permit back, and is no sample of latency.
const shortStream = 2 * time.Second

func (s *Server) guardStream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if wire.IsHealthCheck(info.FullMethod) {
		return handler(srv, stream)
	}
	c, call := s.newCall(stream.Context(), info.FullMethod)
	call.Stream = true
	defer c.method.streams.Add(-1)
	raise(&c.method.peakStreams, c.method.streams.Add(1))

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

	// Whichever of the timer and the handler's end comes first ends the permit.
	ended, stillHeld := panicked, func() bool { return true }
	defer func() {
		if stillHeld() {
			permit.Done(ended.sample)
		}
		c.method.ended[ended.kind].Add(1)
	}()
	c.noteAdmitted(&permit)
	if c.settings.Limit == 0 {
		stillHeld = time.AfterFunc(shortStream, func() { permit.Done(limiter.Ignored) }).Stop
	}
	err = c.serveStream(srv, stream, handler)
	ended = c.finish(err)
	return err
}
