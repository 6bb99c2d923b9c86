package demand

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/spillway/spillway/internal/prefetch"
	"github.com/spillway/spillway/limiter/backpressure"
)

// Meter counts the streams of one method. Messages cost it nothing: it asks the
// calls that have a link or a buffer when it is read. The zero Meter is ready.
type Meter struct {
	open                        atomic.Int64
	dropped, stalls, violations atomic.Uint64

	mu    sync.Mutex
	calls map[*Call]struct{}
}

// Reading is the state of a [Meter].
type Reading struct {
	Open, Credited              int
	Demand                      int64
	Backlog, BacklogBytes       int
	Dropped, Stalls, Violations uint64
}

// Read returns the meter's state.
func (m *Meter) Read() Reading {
	m.mu.Lock()
	calls := slices.Collect(maps.Keys(m.calls))
	m.mu.Unlock()
	var r Reading
	for _, c := range calls {
		c.addTo(&r)
	}
	r.Open = int(m.open.Load())
	r.Dropped, r.Stalls, r.Violations = m.dropped.Load(), m.stalls.Load(), m.violations.Load()
	return r
}

func (m *Meter) track(c *Call) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if c.tracked.Store(true); c.ended.Load() {
		return
	}
	if m.calls == nil {
		m.calls = map[*Call]struct{}{}
	}
	m.calls[c] = struct{}{}
}

func (m *Meter) retire(c *Call) {
	m.mu.Lock()
	_, held := m.calls[c]
	delete(m.calls, c)
	m.mu.Unlock()
	c.addTo(new(Reading))
	if held && c.Link != nil && c.Link.Stats().Broken {
		m.violations.Add(1)
	}
}

// watch is a buffered stream that feeds, or is fed by, a call.
type watch struct {
	stats   func() backpressure.Stats
	dropped uint64 // how many the meter has counted
}

// Watch has a stream's backlog and drops counted with the call's method, until
// stop is called.
func (c *Call) Watch(stats func() backpressure.Stats) (stop func()) {
	w := &watch{stats: stats}
	c.mu.Lock()
	if c.watches == nil {
		c.watches = map[*watch]struct{}{}
	}
	c.watches[w] = struct{}{}
	c.mu.Unlock()
	c.meter.track(c)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.pollLocked(w)
		delete(c.watches, w)
	}
}

func (c *Call) pollLocked(w *watch) backpressure.Stats {
	s := w.stats()
	c.meter.dropped.Add(s.Dropped - w.dropped)
	w.dropped = s.Dropped
	if s.Stalled {
		c.noteStall()
	}
	return s
}

func (c *Call) addTo(r *Reading) {
	var local, wire int64
	if c.Link != nil {
		s := c.Link.Stats()
		if s.Agreed {
			r.Credited++
		}
		wire, r.Backlog, r.BacklogBytes = s.Demand, r.Backlog+s.Backlog, r.BacklogBytes+s.BacklogBytes
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for w := range c.watches {
		s := c.pollLocked(w)
		local, r.Backlog, r.BacklogBytes = max(local, s.Demand), r.Backlog+s.Backlog, r.BacklogBytes+s.BacklogBytes
	}
	// A subscription's demand and the credit that it granted are the same thing.
	r.Demand = prefetch.Add(r.Demand, max(local, wire))
}
