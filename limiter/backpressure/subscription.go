package backpressure

import "fmt"

// Subscription is a stream that hands over only what was asked for. It keeps
// the rules of Reactive Streams that apply to a consumer who pulls.
//
// The end of the stream needs no demand. To find it, a consumer that waits with
// no demand left makes the subscription read one value ahead and hold it.
type Subscription[T any] struct {
	*Stream[T]
	queue *queue[T]
}

// Subscribe returns a subscription to s with no demand yet.
func (s *Stream[T]) Subscribe() *Subscription[T] {
	q := newQueue[T](s.chain, readAhead, s.size != nil, nil)
	return &Subscription[T]{s.pumpOnDemand(q, 0), q}
}

// Request asks for n more values, which are fetched at once as far as they fit
// in 16 MiB. Demand adds up, and stops at the largest int64 instead of wrapping
// around. An n below 1 ends the stream with [ErrBadRequest].
//
// Request does not block, and may be called from any goroutine.
func (s *Subscription[T]) Request(n int) {
	switch {
	case s.chain.canceled.Load():
	case n < 1:
		s.chain.abort(fmt.Errorf("%w: n is %d, want 1 or more", ErrBadRequest, n))
	default:
		s.queue.ask(n)
	}
}
