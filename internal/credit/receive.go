package credit

import (
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/spillway/spillway/internal/prefetch"
	spillwaypb "github.com/spillway/spillway/proto"
)

// weighEvery is how often the size of a message is taken for the window.
const weighEvery = 16

// Request grants n more messages. From the first call on, which may be for 0,
// nothing else is granted.
func (l *Link) Request(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.manual {
		l.manual, l.requested = true, l.consumed
	}
	l.requested = prefetch.Add(l.requested, int64(n))
	l.grantLocked(l.requested)
}

// Automate undoes Request: receiving grants credit again.
func (l *Link) Automate() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.manual = false
}

// Expect grants credit as receiving would, for a caller that is about to.
func (l *Link) Expect() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refillLocked()
}

func (l *Link) grantLocked(limit int64) {
	if limit > l.granted && l.meteredLocked() {
		l.granted, l.grantDue = limit, true
		l.flushLocked()
	}
}

func (l *Link) refillLocked() {
	if !l.manual && l.meteredLocked() {
		l.grantLocked(l.window.Limit(l.consumed, l.granted))
	}
}

// receive fills m with the next of the stream's own messages.
func (l *Link) receive(m any) error {
	l.mu.Lock()
	if l.granted <= l.consumed {
		l.refillLocked()
	}
	for l.err == nil && len(l.queue) == 0 && l.inboundEndLocked() == nil {
		if l.reading || !l.readable {
			l.changed.Wait()
		} else if l.readLocked(l.targetLocked(m)) {
			if msg, ok := m.(proto.Message); ok && l.consumed%weighEvery == 0 && l.meteredLocked() {
				l.window.Weigh(proto.Size(msg))
			}
			l.consumed++
			l.refillLocked()
			l.mu.Unlock()
			return nil
		}
	}
	encoded, err := l.dequeueLocked()
	l.mu.Unlock()
	if err != nil {
		return err
	}
	if err := decode(encoded, m); err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.violateLocked(err)
		return err
	}
	return nil
}

func (l *Link) dequeueLocked() ([]byte, error) {
	if l.err != nil {
		return nil, l.err
	}
	if len(l.queue) == 0 {
		return nil, l.inboundEndLocked()
	}
	encoded := l.queue[0]
	l.queue[0], l.queue = nil, l.queue[1:]
	l.queuedBytes -= len(encoded)
	l.window.Weigh(len(encoded))
	l.consumed++
	l.refillLocked()
	l.changed.Broadcast()
	return encoded, nil
}

// targetLocked returns m if whatever comes next can be decoded into it, else nil.
// A frame cannot be decoded into a message that has required fields.
func (l *Link) targetLocked(m any) any {
	if !l.mayBeFrameLocked() {
		return m
	}
	msg, ok := m.(proto.Message)
	if ok && l.inPlace == unknown {
		l.inPlace = no
		if msg.ProtoReflect().Descriptor().RequiredNumbers().Len() == 0 {
			l.inPlace = yes
		}
	}
	if ok && l.inPlace == yes {
		return m
	}
	return nil
}

// mayBeFrameLocked reports whether the next thing on the wire may be a frame.
// A client's single request comes before any.
func (l *Link) mayBeFrameLocked() bool {
	return l.framed && (l.isClient() || l.kind.ClientStreams || l.received > 0)
}

// readLocked takes the turn to read, and reads once with the lock released. It
// reports whether it left one of the stream's own messages in target. Without a
// target, such a message is queued.
func (l *Link) readLocked(target any) bool {
	into, mayBeFrame := target, l.mayBeFrameLocked()
	if into == nil {
		into = &emptypb.Empty{}
	}
	l.reading = true
	l.mu.Unlock()
	var (
		frame         *spillwaypb.Frame
		fields        []byte // all of an Empty's fields are unknown ones
		wireErr, flaw = l.wire.RecvMsg(into), error(nil)
	)
	if wireErr == nil && (mayBeFrame || target == nil) {
		msg := into.(proto.Message) // targetLocked has checked.
		if fields = msg.ProtoReflect().GetUnknown(); mayBeFrame && len(fields) > 0 {
			if frame, flaw = parseFrame(fields); frame != nil || flaw != nil {
				proto.Reset(msg)
			}
		}
	}
	l.mu.Lock()
	l.reading = false
	l.changed.Broadcast()

	switch {
	case wireErr != nil:
		l.wireEndedLocked(wireErr)
	case flaw != nil:
		l.violateLocked(malformed(flaw.Error()))
	case frame != nil:
		l.violateLocked(l.handleLocked(frame))
	case target == nil:
		l.violateLocked(l.enqueueLocked(fields))
	default:
		l.violateLocked(l.countLocked())
		return l.err == nil
	}
	return false
}

func (l *Link) wireEndedLocked(err error) {
	l.wireErr = err
	if l.isClient() || err != io.EOF { //nolint:errorlint // An error that wraps io.EOF is a failure.
		return
	}
	// The client has half-closed, so no more grants can come.
	l.limit = unlimited
	if l.phase == pending {
		l.lapseLocked()
	}
}

// countLocked notes the arrival of one of the stream's own messages.
func (l *Link) countLocked() error {
	if l.phase == pending && l.kind.ClientStreams {
		// A client that agrees sends a frame first. This one gave up waiting.
		l.lapseLocked()
		l.framed = false
	}
	l.received++
	switch {
	case l.peerEnded:
		return malformed("a message follows the end")
	case !l.receivesStream() && l.received > 1:
		return status.Error(codes.Internal, "cardinality violation: received a second message where one is allowed")
	case l.meteredLocked() && l.received > l.granted:
		return overrun(l.granted)
	}
	return nil
}

func (l *Link) enqueueLocked(encoded []byte) error {
	if err := l.countLocked(); err != nil || l.err != nil {
		return err
	}
	l.queue = append(l.queue, encoded)
	l.queuedBytes += len(encoded)
	return nil
}

func (l *Link) handleLocked(f *spillwaypb.Frame) error {
	if l.phase == pending {
		l.agreeLocked()
	}
	switch kind := f.GetKind().(type) {
	case *spillwaypb.Frame_Limit:
		if kind.Limit < 0 || kind.Limit < l.limit && l.limit != unlimited {
			return malformed("the limit fell")
		}
		l.limit = max(l.limit, kind.Limit)
	case *spillwaypb.Frame_Message:
		return l.enqueueLocked(kind.Message)
	case *spillwaypb.Frame_Headers:
		if !l.isClient() || l.headers != nil || l.received > 0 {
			return malformed("headers out of place")
		}
		l.headers = metadataOf(kind.Headers)
	case *spillwaypb.Frame_End:
		if l.peerEnded {
			return malformed("a second end")
		}
		if l.peerEnded = true; l.isClient() {
			l.halfCloseLocked()
		}
	default:
		return malformed("it is of no known kind")
	}
	return nil
}

// violateLocked ends the call with err, unless that is nil.
func (l *Link) violateLocked(err error) {
	if err == nil || l.err != nil {
		return
	}
	l.failLocked(err)
	l.broken = true
	l.mu.Unlock()
	defer l.mu.Lock()
	l.onViolation(err)
}

// advanceLocked makes progress for somebody who awaits a frame: it reads once
// if it may, and otherwise waits for a change.
func (l *Link) advanceLocked() {
	if l.reading || !l.readable || l.queuedBytes+len(l.queue)*prefetch.Overhead >= l.window.Cap() {
		l.changed.Wait()
	} else {
		l.readLocked(nil)
	}
}
