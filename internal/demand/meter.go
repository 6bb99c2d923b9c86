package demand

import (
	"maps"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/spillway/spillway/internal/credit"
	"github.com/spillway/spillway/internal/prefetch"
	"github.com/spillway/spillway/limiter/backpressure"
)

// Meter counts the streams of one method. Messages cost it nothing: it asks the
// calls that have a link or a buffer when it is read. The zero Meter is ready.
type Meter struct {
	open                        atomic.Int64
	dropped, stalls, violations atomic.Uint64

	mu    sync.Mutex
	calls map[weak.Pointer[Call]]runtime.Cleanup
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
	for _, call := range calls {
		if c := call.Value(); c != nil {
			c.addTo(&r)
		}
	}
	r.Open = int(m.open.Load())
	r.Dropped, r.Stalls, r.Violations = m.dropped.Load(), m.stalls.Load(), m.violations.Load()
	return r
}

// track has the meter ask c. It holds c weakly, since a buffer may outlive its
// call and then be abandoned.
func (m *Meter) track(c *Call) {
	key := weak.Make(c)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.calls == nil {
		m.calls = map[weak.Pointer[Call]]runtime.Cleanup{}
	}
	if _, ok := m.calls[key]; !ok {
		m.calls[key] = runtime.AddCleanup(c, m.forget, key)
	}
}

func (m *Meter) forget(key weak.Pointer[Call]) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if cleanup, ok := m.calls[key]; ok {
		cleanup.Stop()
		delete(m.calls, key)
	}
}

// attach gives the call its link, before anybody else uses it.
func (c *Call) attach(link *credit.Link, s sender) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.Link, c.sender = link, s
	if !c.ended {
		c.meter.track(c)
	}
}

// end counts the end of the call. Only the first counts.
func (c *Call) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return
	}
	c.ended = true
	c.meter.open.Add(-1)
	c.stall.stop()
	if c.Link != nil && c.Link.Stats().Broken {
		c.meter.violations.Add(1)
	}
	if len(c.watches) == 0 && (c.Link != nil || c.watches != nil) {
		c.meter.forget(weak.Make(c))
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
	defer c.mu.Unlock()
	if c.watches == nil {
		c.watches = map[*watch]struct{}{}
	}
	c.watches[w] = struct{}{}
	c.meter.track(c)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.pollLocked(w)
		if delete(c.watches, w); c.ended && len(c.watches) == 0 {
			c.meter.forget(weak.Make(c))
		}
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
	c.mu.Lock()
	defer c.mu.Unlock()
	var local, wire int64
	if c.Link != nil && !c.ended {
		s := c.Link.Stats()
		if s.Agreed {
			r.Credited++
		}
		wire, r.Backlog, r.BacklogBytes = s.Demand, r.Backlog+s.Backlog, r.BacklogBytes+s.BacklogBytes
	}
	for w := range c.watches {
		s := c.pollLocked(w)
		local, r.Backlog, r.BacklogBytes = max(local, s.Demand), r.Backlog+s.Backlog, r.BacklogBytes+s.BacklogBytes
	}
	// A subscription's demand and the credit that it granted are the same thing.
	r.Demand = prefetch.Add(r.Demand, max(local, wire))
}
