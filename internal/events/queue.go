// Package events delivers events in order and outside any lock, with no
// goroutine of its own.
package events

import "sync"

// Queue holds events between the lock under which they happen and the listener
// that hears of them. The zero Queue is ready to use.
type Queue[T any] struct {
	mu       sync.Mutex
	pending  []T
	flushing bool
}

// Push adds an event. Call it under the lock that orders the events, and call
// [Queue.Flush] once that lock is released.
func (q *Queue[T]) Push(event T) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pending = append(q.pending, event)
}

// Flush hands the pending events to deliver, one at a time. If a Flush is
// under way, on any goroutine, it leaves them to that one, so deliver may
// itself cause events.
func (q *Queue[T]) Flush(deliver func(T)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.flushing {
		return
	}
	q.flushing = true
	defer func() { q.flushing = false }()
	for len(q.pending) > 0 {
		event := q.pending[0]
		q.pending = q.pending[1:]
		q.unlocked(deliver, event)
	}
	q.pending = nil
}

// unlocked takes the lock back even if deliver panics.
func (q *Queue[T]) unlocked(deliver func(T), event T) {
	q.mu.Unlock()
	defer q.mu.Lock()
	deliver(event)
}
