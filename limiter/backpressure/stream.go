package backpressure

import (
	"context"
	"errors"
	"io"
	"iter"
)

// Stream is a sequence of values for one consumer, who reads it in one way:
// through Next, All, CollectLatest, or the stream that another method returns.
// Cancel and Stats may be called from any goroutine.
type Stream[T any] struct {
	src   Source[T]
	size  func(T) int // nil if sizes are unknown
	chain *chain
	ended <-chan struct{} // nil unless a queue feeds the stream
	err   error           // what ended the stream; the consumer's own
}

// WithSize tells s how many bytes a value holds, so that buffers and the
// prefetch are bounded in bytes too. It returns s.
func (s *Stream[T]) WithSize(size func(T) int) *Stream[T] {
	s.size = size
	return s
}

// Next blocks until there is a value. It returns [io.EOF] after the last one,
// [context.Canceled] after Cancel, and the same error from then on. If the
// producer panicked, Next panics.
func (s *Stream[T]) Next() (T, error) {
	v, err := s.pull()
	if err != nil {
		s.chain.halt(context.Canceled)
		if p, ok := errors.AsType[*panicked](err); ok {
			panic(p)
		}
	}
	return v, err
}

// pull is Next for a pump, which must leave the chain to the final consumer.
func (s *Stream[T]) pull() (v T, err error) {
	if s.err != nil {
		return v, s.err
	}
	if !s.chain.canceled.Load() {
		v, s.err = s.src.Next(s.chain.ctx)
	}
	if s.chain.canceled.Load() {
		s.err = s.chain.wrap(context.Canceled)
	}
	if s.err != nil {
		var zero T
		return zero, s.err
	}
	return v, nil
}

// All ranges over the values. If the stream fails, the last pair holds the
// error; a clean end or a Cancel just ends the loop. Leaving the loop cancels
// the stream.
//
// The producer may run ahead by a prefetch that starts at 16 values, grows
// while the consumer keeps up, and is capped at 16 MiB.
func (s *Stream[T]) All() iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		defer s.Cancel()
		from := s
		if !s.src.Prefetches {
			from = s.prefetch()
		}
		for {
			v, err := from.Next()
			if err != nil && (isEnd(err) || s.chain.canceled.Load()) {
				return
			}
			if !yield(v, err) || err != nil {
				return
			}
		}
	}
}

// Ended returns a channel that is closed once only the end is left to read. It
// is nil for a stream without a buffer, which finds its end only by being read.
func (s *Stream[T]) Ended() <-chan struct{} { return s.ended }

// Cancel stops the producer and frees what was buffered. It does not wait for
// the producer, and does nothing the second time.
func (s *Stream[T]) Cancel() { s.chain.cancel() }

// Stats returns the stream's backlog and counters.
func (s *Stream[T]) Stats() Stats {
	var stats Stats
	for _, stage := range s.chain.snapshot() {
		stage.addTo(&stats)
	}
	return stats
}

// isEnd reports whether err is the clean end of a stream. An error that wraps
// io.EOF is a failure, such as a connection that was cut.
func isEnd(err error) bool {
	return err == io.EOF //nolint:errorlint // See above.
}

// from returns the stream that reads q, the next stage of s's chain.
func (s *Stream[T]) from(q *queue[T]) *Stream[T] {
	next := func(context.Context) (T, error) { return q.take(nil) }
	return &Stream[T]{src: Source[T]{Next: next, Prefetches: true}, size: s.size, chain: s.chain, ended: q.ended}
}
