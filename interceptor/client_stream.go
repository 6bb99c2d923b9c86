package interceptor

import (
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/outcome"
	"github.com/spillway/spillway/internal/wire"
)

// guardStream applies the throttle, the breaker and the bulkheads.
func (c *Client) guardStream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	if wire.IsHealthCheck(method) || ctx.Err() != nil {
		return streamer(ctx, desc, cc, method, opts...)
	}
	s := &guardedStream{ctx: ctx, oneReply: !desc.ServerStreams, call: clientCall{name: method, kind: streamCall, start: breaker.Now()}}
	s.call.method, s.call.settings = c.lookup(cc, method)
	s.call.heard = &s.heard

	open := false
	defer func() {
		if !open && s.claimEnd(ending{}) {
			s.call.close()
		}
	}()
	outgoing, err := s.call.admit(ctx)
	if err != nil {
		return nil, neverSent(opts, err)
	}
	s.blocked.Add(1)
	defer s.blocked.Add(-1)
	opts = append(slices.Clip(opts), grpc.Trailer(&s.trailer), grpc.OnFinish(func(err error) { s.end(ending{err, s.trailer}) }))
	if s.ClientStream, err = c.openStream(outgoing, &s.call, desc, cc, streamer, opts); err != nil {
		return nil, s.failed(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	open, s.opened = true, breaker.Now()
	if !s.ended && !s.call.method.throttle.Resting() {
		s.acceptance = time.AfterFunc(acceptedAfter, s.accept)
	}
	return s, nil
}

// acceptedAfter is when the throttle takes a stream that has not been shed as
// accepted. Waiting for its verdict would show the throttle nothing but sheds.
const acceptedAfter = 250 * time.Millisecond

// A guardedStream judges a stream and returns its permits, on the first of:
// grpc's OnFinish, a failure to create it, and a last RecvMsg. No one of those
// sees every ending.
type guardedStream struct {
	grpc.ClientStream
	ctx      context.Context
	oneReply bool
	trailer  metadata.MD // grpc fills it in before OnFinish, which alone reads it

	heard    atomic.Bool  // the server has sent its header
	received atomic.Bool  // and a message
	blocked  atomic.Int32 // how many of the caller's goroutines are waiting on the stream

	// call is used outside mu, since it runs listeners. The first to set decided
	// judges it, and the one that sets ended releases it.
	call       clientCall
	mu         sync.Mutex
	opened     breaker.Instant // zero until the stream exists
	endTrial   func()          // nil until the server is heard
	acceptance *time.Timer
	decided    bool
	ended      bool
	ending     ending
}

func (s *guardedStream) Header() (metadata.MD, error) {
	s.blocked.Add(1)
	defer s.blocked.Add(-1)
	header, err := s.ClientStream.Header()
	if header != nil {
		s.hear()
	} else {
		s.linger()
	}
	return header, err
}

func (s *guardedStream) SendMsg(m any) error {
	s.blocked.Add(1)
	defer s.blocked.Add(-1)
	switch err := s.ClientStream.SendMsg(m); {
	case err == nil:
		return nil
	case err != io.EOF: //nolint:errorlint // An error that wraps io.EOF is a failure.
		return s.failed(err)
	}
	s.linger()
	return io.EOF
}

// linger keeps a caller whose context ended its wait counted as blocked, for
// OnFinish, which may come after it has returned.
func (s *guardedStream) linger() {
	if over(s.ctx) {
		s.blocked.Add(1)
	}
}

func (s *guardedStream) RecvMsg(m any) error {
	s.blocked.Add(1)
	defer s.blocked.Add(-1)
	var early error
	if !s.heard.Load() && !s.oneReply {
		// A watch may send its header and then nothing for hours. Waiting for it
		// first costs no time, and leaves grpc's retries as they are.
		expectMessage(s.ClientStream)
		if header, _ := s.Header(); header == nil {
			early = s.endedWith().err
		}
	}
	err := s.ClientStream.RecvMsg(m)
	switch {
	case err == nil && !s.oneReply:
		if !s.received.Load() {
			s.received.Store(true)
			s.hear()
		}
		return nil
	case err == nil, err == io.EOF: //nolint:errorlint // An error that wraps io.EOF is a failure.
		s.end(ending{})
		return err
	case isStatus(early):
		// Header swallowed what RecvMsg would have said, such as that the deadline
		// passed between two of grpc's attempts.
		return s.failed(early)
	default:
		return s.failed(err)
	}
}

func isStatus(err error) bool {
	_, ok := status.FromError(err)
	return ok && err != nil
}

// failed ends the stream if OnFinish has not, and returns the caller's error.
func (s *guardedStream) failed(err error) error {
	e := ending{err: err}
	if s.ClientStream != nil && status.Code(err) == codes.Unavailable {
		// OnFinish may still be on its way, on another goroutine. With other
		// codes the stream may not be over, and the trailer not safe to read.
		e.trailer = s.Trailer()
	}
	s.end(e)
	e.trailer = s.endedWith().trailer
	return s.call.callerError(e)
}

func (s *guardedStream) endedWith() ending {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ending
}

// hear has the stream judged a success once it is old enough.
func (s *guardedStream) hear() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.heard.Swap(true) && !s.ended {
		s.endTrial = s.call.method.trial.Start(s.opened, func() {
			if s.claimVerdict() {
				s.call.succeed()
			}
		})
	}
}

func (s *guardedStream) accept() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.decided && !s.ended {
		s.call.accepted()
	}
}

func (s *guardedStream) claimVerdict() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := !s.decided
	s.decided = true
	return first
}

func (s *guardedStream) claimEnd(e ending) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return false
	}
	s.ended, s.ending = true, e
	if s.endTrial != nil {
		s.endTrial()
	}
	if s.acceptance != nil {
		s.acceptance.Stop()
	}
	return true
}

func (s *guardedStream) old() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.opened != 0 && breaker.Now().Sub(s.opened) >= outcome.ProvenAfter
}

func (s *guardedStream) end(e ending) {
	unread := s.blocked.Load() == 0 // once the end is claimed, a reader may leave
	if !s.claimEnd(e) {
		return
	}
	s.call.release()
	if !s.claimVerdict() {
		return
	}
	defer s.call.close()
	code, old := status.Code(e.err), s.old()
	switch {
	case e.err == nil, old && s.heard.Load():
		s.call.succeed()
	case code == codes.Canceled && s.received.Load() && s.call.breaker.Probe():
		// Else callers that take a message and leave could never close the breaker.
		s.call.succeed()
	default:
		// A restart cuts silent watches too, as does a proxy, whose reset is Internal.
		cut := code == codes.Unavailable || code == codes.Internal && len(e.trailer) == 0
		// grpc blames the deadline for a stream that nobody was reading, even one
		// that the server had completed.
		excused := cut && old || code == codes.DeadlineExceeded && unread
		s.call.fail(s.ctx, e, excused)
	}
}
