package backpressure

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// Stats describes a stream, together with those it was made from or into.
type Stats struct {
	// Demand is how many values were asked for and have not yet arrived.
	Demand int64
	// Backlog is how many values wait for the consumer, and BacklogBytes their size.
	Backlog, BacklogBytes int
	// Dropped counts the values that were dropped, replaced by a later one, or
	// cancelled in mid-work. What is left behind by Cancel is not counted.
	Dropped uint64
	// Stalled is set once the stream has ended with [ErrStalled].
	Stalled bool
}

// stage is a queue of any element type.
type stage interface {
	addTo(*Stats)
	discard(error)
}

// chain is what a source and the streams made from it share.
type chain struct {
	parent   context.Context
	ctx      context.Context // ends when the producer should stop
	stop     context.CancelCauseFunc
	release  func() // calls the source's Cancel, once
	unwatch  func() bool
	wrap     func(error) error
	canceled atomic.Bool

	mu      sync.Mutex
	stages  []stage // from the source to the consumer
	aborted error
}

func newChain(parent context.Context, release func(), wrap func(error) error) *chain {
	c := &chain{parent: parent, release: func() {}, wrap: wrap}
	if release != nil {
		c.release = sync.OnceFunc(release)
	}
	if wrap == nil {
		c.wrap = func(err error) error { return err }
	}
	c.ctx, c.stop = context.WithCancelCause(parent)
	c.unwatch = context.AfterFunc(c.ctx, c.release)
	return c
}

// halt stops the producer and leaves the consumer what is queued.
func (c *chain) halt(cause error) {
	c.unwatch()
	c.stop(cause)
	c.release()
}

// cancel stops the producer and discards what is queued.
func (c *chain) cancel() {
	c.canceled.Store(true)
	c.abort(context.Canceled)
}

// abort stops the producer, and makes err the consumer's next signal.
func (c *chain) abort(err error) {
	signal := c.wrap(err)
	c.mu.Lock()
	c.aborted = signal
	c.mu.Unlock()
	for _, s := range c.snapshot() {
		s.discard(signal)
	}
	c.halt(err)
}

// cut stops all that feeds a stage which takes no more. That stage and the later
// ones go on to hand over what they hold.
func (c *chain) cut(at stage, err error) {
	stages := c.snapshot()
	for _, s := range stages[:slices.Index(stages, at)] {
		s.discard(err)
	}
	c.halt(err)
}

// cause returns why ctx has ended, or nil.
func (c *chain) cause(ctx context.Context) error {
	if ctx.Err() == nil {
		return nil
	}
	return c.wrap(context.Cause(ctx))
}

func (c *chain) add(s stage) {
	c.mu.Lock()
	c.stages = append(c.stages, s)
	aborted := c.aborted
	c.mu.Unlock()
	if aborted != nil {
		s.discard(aborted)
	}
}

func (c *chain) snapshot() []stage {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stages
}
