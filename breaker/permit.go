package breaker

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Outcome is what a call says about the health of the dependency.
type Outcome int

// The outcomes of a call.
const (
	Ignored Outcome = iota // nothing: the caller gave up, or the call was never made
	Success                // it works, even if its answer was "no such row"
	Failure                // it is broken or out of reach
)

// Call describes a call to [Breaker.AllowCall]. The zero Call is an ordinary one.
type Call struct {
	// Start is the caller's reading of [Now], if it has one.
	Start Instant
	// HangAfter counts the call as a failure once the breaker finds it still
	// running after so long, and its real outcome is then ignored. The call is
	// not cancelled. Zero means Never.
	HangAfter time.Duration
	// Stream marks a call that is meant to last, so it is never slow. Its permit
	// may be ended with Success as soon as it has shown itself healthy.
	Stream bool
}

// A Permit is leave to make one call. End it with [Permit.Done] or
// [Permit.Fail]; only the first ending counts. Do not copy a Permit that is in
// use, or end it from two goroutines at once.
//
// Ending the zero Permit, which comes with a refusal, does nothing. So a caller
// can try a breaker out by ignoring its refusals.
type Permit struct {
	breaker    *Breaker
	gate       *gate // of the state in which the call began
	start      Instant
	slow, hang ticket
}

// Probe reports whether the call is one of those by which a half-open breaker
// decides. It is false once the permit has ended.
func (p *Permit) Probe() bool { return p.breaker != nil && p.gate.state == HalfOpen }

// Allow asks for leave to make a call. It never blocks. The error is an [*OpenError].
func (b *Breaker) Allow() (Permit, error) {
	if g := b.gate.Load(); g.untimed && b.wakeAt.Load() == int64(endOfTime) {
		return Permit{breaker: b, gate: g}, nil
	}
	return b.AllowCall(Call{})
}

// AllowCall is [Breaker.Allow] for a call of which more is known.
func (b *Breaker) AllowCall(call Call) (Permit, error) {
	if call.Start == 0 {
		call.Start = Now()
	}
	g := b.gate.Load()
	if g.state != Closed || int64(call.Start) >= b.wakeAt.Load() {
		return b.allowSlowly(call)
	}
	slowAfter, hangAfter := g.limits(call)
	var slow, hang ticket
	if slowAfter != Never {
		slow = b.slow.join(call.Start.add(slowAfter), false)
	}
	if hangAfter != Never {
		hang = b.hang.join(call.Start.add(hangAfter), slowAfter != Never)
	}
	// If the gate has changed, the cohorts may be those of a later state.
	if slowAfter != Never && slow.cohort == nil || hangAfter != Never && hang.cohort == nil || b.gate.Load() != g {
		slow.leave()
		hang.leave()
		return b.allowSlowly(call)
	}
	return Permit{b, g, call.Start, slow, hang}, nil
}

// limits returns the times after which a call is slow and hung.
func (g *gate) limits(call Call) (slowAfter, hangAfter time.Duration) {
	slowAfter, hangAfter = g.slowCall, call.HangAfter
	if hangAfter <= 0 {
		hangAfter = Never
	}
	if call.Stream || slowAfter >= hangAfter {
		slowAfter = Never
	}
	return slowAfter, hangAfter
}

func (b *Breaker) allowSlowly(call Call) (Permit, error) {
	now := b.lockAt(call.Start)
	defer b.unlock()
	g := b.gate.Load()
	if wait := b.waitLocked(now); wait > 0 {
		b.totals.Refused++
		return Permit{}, &OpenError{State: g.state, Reason: b.openReason, RetryAfter: wait}
	}
	p := Permit{breaker: b, gate: g, start: now}
	if g.state == HalfOpen {
		b.probes = append(b.probes, now)
	}
	slowAfter, hangAfter := g.limits(call)
	if slowAfter != Never {
		p.slow = b.slow.add(now.add(slowAfter), b.grainLocked(slowAfter), false)
	}
	if hangAfter != Never {
		p.hang = b.hang.add(now.add(hangAfter), b.grainLocked(hangAfter), slowAfter != Never)
	}
	return p, nil
}

// waitLocked returns how long a call must wait, or zero if it may go now.
func (b *Breaker) waitLocked(now Instant) time.Duration {
	switch b.gate.Load().state {
	case Open:
		if b.until == endOfTime {
			return b.cfg.OpenFor
		}
		return b.until.Sub(now)
	case HalfOpen:
		b.probes = slices.DeleteFunc(b.probes, func(start Instant) bool { return now.Sub(start) >= b.cfg.ProbeTimeout })
		if len(b.probes)+b.goodProbes >= b.cfg.Probes {
			// Most probes end long before they expire.
			return min(time.Second, b.cfg.ProbeTimeout-now.Sub(b.probes[0]))
		}
	}
	return 0
}

// grainLocked returns how late a call may be found past the given limit. Calls
// found together enter the window together, so where their order decides, none may be late.
func (b *Breaker) grainLocked(limit time.Duration) time.Duration {
	if b.gate.Load().state != Closed || !b.window.byPeriod() {
		return 0
	}
	return min(limit/256, b.cfg.Period/16)
}

// Done ends the permit with an outcome.
func (p *Permit) Done(outcome Outcome) {
	b := p.breaker
	if b == nil {
		return
	}
	p.breaker = nil
	if outcome == Success && p.gate.untimed && b.gate.Load() == p.gate && p.hang.leave() {
		b.successes.Add(1)
		return
	}
	b.finish(p, outcome, "")
}

// Fail ends the permit with Failure. The cause is a short label, such as the
// name of an error code, by which the reason for opening groups failures.
func (p *Permit) Fail(cause string) {
	if b := p.breaker; b != nil {
		p.breaker = nil
		b.finish(p, Failure, shortCause(cause))
	}
}

func (b *Breaker) finish(p *Permit, outcome Outcome, cause string) {
	now := b.lock()
	defer b.unlock()
	g := b.gate.Load()
	hung, countedSlow := !p.hang.leave(), !p.slow.leave()
	if p.gate.generation != g.generation {
		b.totals.Ignored++
		return
	}
	if i := slices.Index(b.probes, p.start); i >= 0 {
		b.probes = slices.Delete(b.probes, i, i+1)
	}
	slow := p.slow.cohort != nil && now.Sub(p.start) >= p.gate.slowCall
	s := sample{at: now, n: 1, failed: outcome == Failure, slow: slow || countedSlow, cause: cause}
	switch {
	case hung, countedSlow && !s.failed: // nothing new
	case s.failed || s.slow:
		b.recordLocked(s, countedSlow)
	case outcome == Success:
		b.successes.Add(1)
		b.succeedLocked(now)
	default:
		b.totals.Ignored++
	}
}

// Do runs fn unless the breaker refuses, and returns fn's error or the refusal.
// Any error from fn is a failure, and so is a panic, which goes on up. The
// exceptions say nothing about the dependency: a ctx that is cancelled or had
// ended before the call, and a refusal by another breaker inside fn.
//
// Where some errors are a healthy answer, return nil from fn for those, or use [Breaker.Allow].
func (b *Breaker) Do(ctx context.Context, fn func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	permit, err := b.Allow()
	if err != nil {
		return err
	}
	defer permit.Fail("panic")
	switch err = fn(ctx); {
	case err == nil:
		permit.Done(Success)
	case errors.Is(ctx.Err(), context.Canceled), errors.Is(err, ErrOpen):
		permit.Done(Ignored)
	case errors.Is(err, context.DeadlineExceeded):
		permit.Fail("timeout")
	default:
		permit.Fail("error")
	}
	return err
}
