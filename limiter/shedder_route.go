package limiter

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// A Route is one kind of call to a [Shedder], such as one method. Each has its
// own limit, so one that is stuck on its dependency does not hold up the others.
// It is safe for concurrent use.
type Route struct {
	section // its lock guards the rest
	stats   RouteStats
	// credit is how many calls have been served and not yet matched by one that
	// Observe let pass.
	credit int

	waitingInCommon atomic.Int32
}

// RouteStats is the state of a [Route].
type RouteStats struct {
	// Limit is the limit in force. It is zero while the route needs none. Routes
	// that queue at one bottleneck share a limit, and each reports the whole of it.
	Limit    int
	InFlight int
	Peak     int // the highest InFlight so far
	Waiting  int // calls that wait for the limit

	// Latency is a moving average over the calls served, and Baseline is what the
	// route has shown that it takes when nothing queues.
	Latency, Baseline time.Duration
}

// NewRoute adds a route, or returns an error that names every bad field. The
// shedder keeps no reference to it.
func (s *Shedder) NewRoute(cfg RouteConfig) (*Route, error) {
	r := new(Route)
	r.init(s)
	if err := r.Update(cfg); err != nil {
		return nil, err
	}
	return r, nil
}

// Update applies cfg and keeps what the route has learned.
func (r *Route) Update(cfg RouteConfig) error {
	if err := cfg.Validate(); err != nil {
		return fmt.Errorf("limiter: %w", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fixed = cfg.Limit
	r.relimitLocked(r.shedder.now())
	return nil
}

// Stats returns the current state.
func (r *Route) Stats() RouteStats {
	r.mu.Lock()
	defer r.mu.Unlock()
	stats := r.stats
	stats.Limit = r.limitInForceLocked()
	if r.rule.Joined() && r.fixed == 0 {
		r.inCommon(func(c *section) { stats.Limit = c.limitInForceLocked() })
	}
	stats.Waiting = r.queue.Len() + int(r.waitingInCommon.Load())
	stats.Baseline = r.rule.Baseline()
	return stats
}

// Acquire returns a permit to run a call, waiting for it if the server is busy.
// It fails with [ErrShed], or with the context's error. A call whose deadline
// has passed, or cannot be met after its wait, gets no permit. The caller must
// end the permit.
func (r *Route) Acquire(ctx context.Context, call Call) (RoutePermit, error) {
	if err := ctx.Err(); err != nil {
		return RoutePermit{}, err
	}
	s := r.shedder
	now := s.now()
	direct := s.gate.open(now, call.Waited)

	r.mu.Lock()
	r.arriveLocked(now, r.fixed > 0)
	taken, bounded := r.takeLocked(), s.bounded.Load() && !call.Stream
	if taken && direct && !r.rule.Joined() && (!bounded || s.total.take()) {
		defer r.mu.Unlock()
		return r.startLocked(now, now, call, bounded), nil
	}
	if !taken {
		r.holdLocked(now)
	}
	wait, least := r.rule.Forecast()
	if r.rule.Joined() {
		r.inCommon(func(c *section) {
			commonWait, _ := c.rule.Forecast()
			wait = max(wait, commonWait)
		})
	}
	if taken {
		r.held-- // the user's code runs next, and may panic
	}
	r.mu.Unlock()
	t := s.newTicket(ctx, call, wait, least)
	defer s.recycle(t)
	return r.wait(ctx, call, t, direct, bounded)
}

func (r *Route) arriveLocked(now time.Duration, advisory bool) {
	if r.rule.Arrive(now, advisory); r.rule.Restless() {
		r.regroupLocked(now)
	}
}

func (r *Route) startLocked(now, since time.Duration, call Call, bounded bool) RoutePermit {
	r.rule.Start(now, since, call.class())
	if !call.Stream {
		r.rule.CheckStall()
	}
	r.stats.InFlight++
	r.stats.Peak = max(r.stats.Peak, r.stats.InFlight)
	r.relimitLocked(now)
	return RoutePermit{route: r, start: since, bounded: bounded}
}

func (r *Route) end(p *RoutePermit, outcome Outcome) {
	now := r.shedder.now()
	if p.bounded {
		r.shedder.total.release()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stats.InFlight--
	took := now - p.start
	if outcome == Success {
		r.stats.Latency = cmp.Or(r.stats.Latency, took)
		r.stats.Latency += (took - r.stats.Latency) / 32
		r.credit = min(r.credit+1, r.limit)
	}
	if r.rule.Joined() {
		r.inCommon(func(c *section) { c.endLocked(now, took, outcome) })
	}
	if r.endLocked(now, took, outcome); r.rule.Restless() {
		r.regroupLocked(now)
	}
}

// A RoutePermit is the right to run one call. It must not be copied once in use.
type RoutePermit struct {
	route         *Route
	start, waited time.Duration
	bounded       bool
}

// Waited returns how long the call waited for the permit.
func (p *RoutePermit) Waited() time.Duration { return p.waited }

// Done ends the call. It does nothing the second time, or on a zero permit.
func (p *RoutePermit) Done(outcome Outcome) {
	if r := p.route; r != nil {
		p.route = nil
		r.end(p, outcome)
	}
}
