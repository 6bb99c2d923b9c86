package limiter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spillway/spillway/limiter/internal/rule"
)

// shadowWait is the wait for the processor from which [Route.Observe] takes it
// to be overloaded.
const shadowWait = 50 * time.Millisecond

// A Route is one kind of call to a [Shedder], such as one method. Each has its
// own limit, so one that is stuck on its dependency does not hold up the others.
// It is safe for concurrent use.
type Route struct {
	slots // its lock guards the rest
	rule  rule.Rule
	fixed int
	stats RouteStats
	// credit is how many calls have been served and not yet matched by one that
	// Observe let pass.
	credit int
}

// RouteStats is the state of a [Route].
type RouteStats struct {
	// Limit is the limit in force. It is zero while the route needs none.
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
	r := &Route{rule: rule.New(&s.group)}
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
	if r.fixed > 0 || r.limit < routeCeiling {
		stats.Limit = r.limit
	}
	stats.Waiting = r.queue.Len()
	stats.Baseline, _ = r.rule.Latency()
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
	taken, bounded := r.takeLocked(), s.bounded.Load() && !call.Stream
	if taken && direct && (!bounded || s.total.take()) {
		defer r.mu.Unlock()
		return r.startLocked(now, call, bounded), nil
	}
	if !taken {
		r.rule.Held(now)
		r.relimitLocked(now)
	}
	mean, least := r.rule.Latency()
	if taken {
		r.held-- // the user's code runs next, and may panic
	}
	r.mu.Unlock()
	t := s.newTicket(ctx, call, mean, least)
	defer s.recycle(t)
	return r.wait(ctx, call, t, bounded)
}

// wait takes the route's slot, the server's, and last of all the processor,
// which cannot be kept while waiting for something else.
func (r *Route) wait(ctx context.Context, call Call, t *ticket, bounded bool) (p RoutePermit, err error) {
	s := r.shedder
	releaseOnError := func(held *slots) {
		if err != nil {
			held.release()
		}
	}
	if err := r.acquire(ctx, t); err != nil {
		if errors.Is(err, ErrShed) {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.rule.Refused(s.now())
		}
		return RoutePermit{}, err
	}
	defer releaseOnError(&r.slots)
	if bounded {
		if err := s.total.acquire(ctx, t); err != nil {
			return RoutePermit{}, err
		}
		defer releaseOnError(&s.total)
	}
	// A call that waited for a slot has been paced by that.
	if t.Queued() && s.gate.idle() {
		err = ctx.Err()
	} else {
		t.giveUp = max(t.giveUp, s.now()+leastWait)
		err = s.gate.pass(ctx, t)
	}
	if err != nil {
		return RoutePermit{}, err
	}

	now := s.now()
	r.mu.Lock()
	defer r.mu.Unlock()
	p = r.startLocked(now, call, bounded)
	p.waited = now - t.since
	return p, nil
}

// Observe is [Route.Acquire] for shadow mode: it always returns a permit at once,
// with an estimate of whether the call would have been refused. While the route
// or the processor is saturated, that is every call beyond those being served.
func (r *Route) Observe(call Call) (p RoutePermit, wouldShed bool) {
	s := r.shedder
	now, bounded := s.now(), s.bounded.Load() && !call.Stream
	overTotal := bounded && !s.total.force()
	crowded := call.Waited >= shadowWait && s.runQueue.crowded(now)

	r.mu.Lock()
	defer r.mu.Unlock()
	full := r.held >= r.limit
	r.held++
	if full {
		r.rule.Held(now)
	}
	switch {
	case overTotal || full && r.fixed > 0, crowded:
		wouldShed = true
	case !full:
		r.credit = 0
	case r.credit > 0:
		r.credit--
	default:
		wouldShed = true
	}
	return r.startLocked(now, call, bounded), wouldShed
}

func (r *Route) startLocked(now time.Duration, call Call, bounded bool) RoutePermit {
	r.rule.Start(now, call.class())
	if !call.Stream {
		r.rule.CheckStall()
	}
	r.stats.InFlight++
	r.stats.Peak = max(r.stats.Peak, r.stats.InFlight)
	r.relimitLocked(now)
	return RoutePermit{route: r, start: now, bounded: bounded}
}

func (r *Route) end(p *RoutePermit, outcome Outcome) {
	now := r.shedder.now()
	if p.bounded {
		r.shedder.total.release()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.held--
	r.stats.InFlight--
	took := now - p.start
	if outcome == Success {
		r.stats.Latency = cmp.Or(r.stats.Latency, took)
		r.stats.Latency += (took - r.stats.Latency) / 32
		r.credit = min(r.credit+1, r.limit)
	}
	if r.rule.Late(took) && r.shedder.runQueue.crowded(now) {
		r.rule.Crowded()
	}
	r.rule.End(now, took, rule.Outcome(outcome))
	r.relimitLocked(now)
}

func (r *Route) relimitLocked(now time.Duration) {
	r.limit = cmp.Or(r.fixed, min(r.rule.Limit(now), routeCeiling))
	r.patient = r.fixed == 0 && r.rule.Unsure()
	r.fillLocked(now)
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
