package limiter

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// ErrBulkheadFull is returned for a call that found no free permit, and could
// not wait for one or waited in vain.
var ErrBulkheadFull = errors.New("bulkhead is full")

// A Bulkhead bounds how many calls run at once, so that one slow dependency
// cannot hold every goroutine and connection of its caller. Calls over the
// limit are refused, or wait in order of arrival if a queue is configured.
//
// It is safe for concurrent use, and takes no lock while nobody waits.
type Bulkhead struct {
	// The permits in use are taken minus returned. Two counters that only grow
	// cost no more than one gauge, and give the total for free.
	taken    atomic.Uint64
	returned atomic.Uint64
	peak     atomic.Int64
	waiting  atomic.Int64 // the length of queue, written under mu
	cfg      atomic.Pointer[BulkheadConfig]
	refused  atomic.Uint64

	mu     sync.Mutex
	queue  list.List // of chan struct{}, closed to grant a permit
	queued uint64
	waited time.Duration
}

// BulkheadStats is the state of a [Bulkhead]. Counters start at its creation.
type BulkheadStats struct {
	Limit    int
	InFlight int
	Peak     int // the highest InFlight so far
	Queue    int // how many calls may wait
	Waiting  int

	Admitted uint64
	Refused  uint64
	Queued   uint64        // calls that have waited, however that ended
	Waited   time.Duration // the sum of their waits
}

// NewBulkhead returns an empty bulkhead, or an error that names every bad field.
func NewBulkhead(cfg BulkheadConfig) (*Bulkhead, error) {
	b := new(Bulkhead)
	if err := b.Update(cfg); err != nil {
		return nil, err
	}
	return b, nil
}

// Update applies cfg. A higher limit admits waiting calls at once; under a
// lower one, the permits already held drain first.
func (b *Bulkhead) Update(cfg BulkheadConfig) error {
	if err := cfg.Validate(); err != nil {
		return err
	}
	cfg = cfg.withDefaults()
	b.cfg.Store(&cfg)
	b.grant()
	return nil
}

// A BulkheadPermit is the right to run one call. It must not be copied once in use.
type BulkheadPermit struct {
	bulkhead *Bulkhead
}

// Release returns the permit. It does nothing the second time, or on a zero permit.
func (p *BulkheadPermit) Release() {
	if b := p.bulkhead; b != nil {
		p.bulkhead = nil
		b.put()
	}
}

// TryAcquire takes a permit if one is free and nobody is waiting for it. It
// never blocks, and a miss is not counted as a refusal.
func (b *Bulkhead) TryAcquire() (BulkheadPermit, bool) {
	if b.waiting.Load() == 0 && b.take() {
		return BulkheadPermit{b}, true
	}
	return BulkheadPermit{}, false
}

// Acquire takes a permit, waiting for it if there is room in the queue. It
// fails with [ErrBulkheadFull], or with the context's error if that ends
// during the wait. The caller must release the permit.
func (b *Bulkhead) Acquire(ctx context.Context) (BulkheadPermit, error) {
	if p, ok := b.TryAcquire(); ok {
		return p, nil
	}
	err := b.wait(ctx)
	if err == nil {
		return BulkheadPermit{b}, nil
	}
	if errors.Is(err, ErrBulkheadFull) {
		b.refused.Add(1)
	}
	return BulkheadPermit{}, err
}

// Stats returns the current state.
func (b *Bulkhead) Stats() BulkheadStats {
	b.mu.Lock()
	defer b.mu.Unlock()
	cfg := b.cfg.Load()
	taken, inFlight := b.load()
	return BulkheadStats{
		Limit:    cfg.Limit,
		Queue:    cfg.Queue,
		InFlight: int(max(inFlight, 0)),
		Peak:     int(b.peak.Load()),
		Waiting:  b.queue.Len(),
		Admitted: taken,
		Refused:  b.refused.Load(),
		Queued:   b.queued,
		Waited:   b.waited,
	}
}

// load may understate inFlight, but only when taken is already out of date.
func (b *Bulkhead) load() (taken uint64, inFlight int64) {
	taken = b.taken.Load()
	return taken, int64(taken - b.returned.Load())
}

func (b *Bulkhead) take() bool {
	for {
		taken, inFlight := b.load()
		if inFlight >= int64(b.cfg.Load().Limit) {
			return false
		}
		if b.taken.CompareAndSwap(taken, taken+1) {
			for peak := b.peak.Load(); inFlight >= peak && !b.peak.CompareAndSwap(peak, inFlight+1); {
				peak = b.peak.Load()
			}
			return true
		}
	}
}

// put frees a permit and then looks for waiters, while wait joins the queue and
// then looks for a permit, so at least one of the two sees the other.
func (b *Bulkhead) put() {
	b.returned.Add(1)
	if b.waiting.Load() > 0 {
		b.grant()
	}
}

func (b *Bulkhead) grant() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.grantLocked()
}

func (b *Bulkhead) grantLocked() {
	for b.queue.Len() > 0 && b.take() {
		first := b.queue.Front()
		b.removeLocked(first)
		close(first.Value.(chan struct{}))
	}
}

func (b *Bulkhead) removeLocked(place *list.Element) {
	b.queue.Remove(place)
	b.waiting.Store(int64(b.queue.Len()))
}

// wait returns nil if and only if the caller now holds a permit.
func (b *Bulkhead) wait(ctx context.Context) error {
	cfg := b.cfg.Load()
	if b.waiting.Load() >= int64(cfg.Queue) {
		return ErrBulkheadFull
	}
	granted := make(chan struct{})
	place := b.join(granted, cfg.Queue)
	if place == nil {
		return ErrBulkheadFull
	}

	start := time.Now()
	timer := time.NewTimer(cfg.MaxWait)
	defer timer.Stop()
	select {
	case <-granted:
	case <-timer.C:
	case <-ctx.Done():
	}

	now := time.Now()
	held := b.leave(place, granted, now.Sub(start))
	err := ctx.Err()
	if deadline, ok := ctx.Deadline(); ok && err == nil && !now.Before(deadline) {
		err = context.DeadlineExceeded // the context's own timer has yet to run
	}
	switch {
	case err != nil && held:
		b.put()
	case err == nil && !held:
		err = ErrBulkheadFull
	}
	return err
}

// join returns the caller's place in the queue, or nil if there is no room.
func (b *Bulkhead) join(granted chan struct{}, room int) *list.Element {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.queue.Len() >= room {
		return nil
	}
	place := b.queue.PushBack(granted)
	b.waiting.Store(int64(b.queue.Len()))
	b.grantLocked()
	return place
}

// leave ends a wait and reports whether a permit was granted. Grants are made
// under mu too, so one that races a timeout is either seen here or never made.
func (b *Bulkhead) leave(place *list.Element, granted <-chan struct{}, waited time.Duration) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queued++
	b.waited += waited
	select {
	case <-granted:
		return true
	default:
		b.removeLocked(place)
		return false
	}
}
