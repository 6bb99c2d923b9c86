package limiter

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// wait takes the route's slot, the server's, and last of all the processor,
// which cannot be kept while waiting for something else.
func (r *Route) wait(ctx context.Context, call Call, t *ticket, bounded bool) (p RoutePermit, err error) {
	s := r.shedder
	releaseOnError := func(held *slots) {
		if err != nil {
			held.release()
		}
	}
	if err := r.takeSlot(ctx, t); err != nil {
		return RoutePermit{}, err
	}
	defer releaseOnError(&r.slots)
	granted := t.Popped // the rule must count the time for which the slot is held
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
	p = r.startLocked(now, cmp.Or(granted, now), call, bounded)
	p.waited = now - t.since
	return p, nil
}

// takeSlot waits for the route's limit. A pause must cost no call, so one that
// cannot outlast it goes ahead.
func (r *Route) takeSlot(ctx context.Context, t *ticket) error {
	r.mu.Lock()
	passed := t.giveUp-t.since < 2*r.rule.Baseline() && r.skipPauseLocked()
	r.mu.Unlock()
	if passed {
		return nil
	}
	err := r.acquire(ctx, t)
	if errors.Is(err, ErrShed) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.skipPauseLocked() {
			return nil
		}
		r.rule.Refused(r.shedder.now())
	}
	return err
}

func (r *Route) skipPauseLocked() bool {
	if r.fixed > 0 || !r.rule.Pausing() {
		return false
	}
	r.held++
	return true
}

func (r *Route) reviewLocked(now time.Duration) {
	r.rule.Review(now, r.queue.Len())
	r.relimitLocked(now)
}

// watchLocked has the rule reviewed for as long as calls wait, since no call may
// arrive or end to prompt it.
func (r *Route) watchLocked() {
	if r.watched {
		return
	}
	r.watched = true
	time.AfterFunc(min(max(r.rule.Baseline()/4, time.Millisecond), 100*time.Millisecond), func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.watched = false
		if r.reviewLocked(r.shedder.now()); r.queue.Len() > 0 {
			r.watchLocked()
		}
	})
}
