package limiter

import (
	"cmp"
	"context"
)

// wait takes the route's slot, the common one, the server's, and last of all the processor,
// which cannot be kept while waiting for something else.
func (r *Route) wait(ctx context.Context, call Call, t *ticket, direct, bounded bool) (p RoutePermit, err error) {
	s := r.shedder
	releaseOnError := func(held *slots) {
		if err != nil {
			held.release()
		}
	}
	common, err := r.takeSlots(ctx, t)
	if err != nil {
		return RoutePermit{}, err
	}
	defer releaseOnError(&r.slots)
	if common {
		defer releaseOnError(&s.common.slots)
	}
	granted := t.Popped // the rule must count the time for which the slot is held
	if bounded {
		if err := s.total.acquire(ctx, t); err != nil {
			return RoutePermit{}, err
		}
		defer releaseOnError(&s.total)
	}
	// A call that waited for a slot has been paced by that.
	if (t.Queued() || direct && common) && s.gate.idle() {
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
	if granted = cmp.Or(granted, now); common || r.rule.Joined() {
		r.startInCommonLocked(now, granted, call, common)
	}
	p = r.startLocked(now, granted, call, bounded)
	p.waited = now - t.since
	return p, nil
}
