package backpressure

import (
	"cmp"
	"context"
	"io"
	"sync"
)

// Broadcast hands each published value to every subscriber. Each has a buffer
// of its own and Publish waits for none, so one that stalls delays nobody else.
//
// The zero Broadcast is ready, and safe for concurrent use. Subscribers share
// the values, and must not change them.
type Broadcast[T any] struct {
	// Size returns how many bytes a value holds, so that buffers are bounded in
	// bytes too. It may be nil. Set it before the first subscription.
	Size func(T) int

	mu     sync.Mutex // held while publishing, so that all see one order
	queues map[*queue[T]]struct{}
	err    error
}

// Buffer subscribes to the values published from now on, until ctx ends or the
// stream is cancelled. A broadcast cannot wait, so Block acts as Fail. If cfg
// is bad, the stream's first signal is the error that says so.
func (b *Broadcast[T]) Buffer(ctx context.Context, cfg Config) *Stream[T] {
	return b.ConflateBy(ctx, nil, cfg)
}

// Conflate subscribes to the latest value.
func (b *Broadcast[T]) Conflate(ctx context.Context) *Stream[T] { return b.Buffer(ctx, latestOnly) }

// ConflateBy subscribes to the latest value of each key, as
// [Stream.ConflateBy] does. Block acts as Fail.
func (b *Broadcast[T]) ConflateBy(ctx context.Context, key func(T) string, cfg Config) *Stream[T] {
	cfg.Overflow = cmp.Or(cfg.Overflow, Fail)
	s := &Stream[T]{size: b.Size, chain: newChain(ctx, nil, nil)}
	q := newQueue(s.chain, cfg, b.Size != nil, key)

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		q.close(b.err)
		return s.from(q)
	}
	if b.queues == nil {
		b.queues = map[*queue[T]]struct{}{}
	}
	b.queues[q] = struct{}{}
	context.AfterFunc(s.chain.ctx, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.removeLocked(q, s.chain.cause(s.chain.ctx))
	})
	return s.from(q)
}

// Publish hands v to every subscriber. After Close it does nothing.
func (b *Broadcast[T]) Publish(v T) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.queues) == 0 {
		return
	}
	e := newEntry(v, b.Size)
	for q := range b.queues {
		if err := q.put(e); err != nil {
			b.removeLocked(q, err)
		}
	}
}

// Close ends every subscription, present and future, with err after the values
// it holds. A nil err is a clean end. Only the first Close counts.
func (b *Broadcast[T]) Close(err error) {
	if err == nil {
		err = io.EOF
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil {
		b.err = err
	}
	for q := range b.queues {
		b.removeLocked(q, err)
	}
}

func (b *Broadcast[T]) removeLocked(q *queue[T], err error) {
	delete(b.queues, q)
	q.close(err)
}
