package limiter

import (
	"context"
	"time"
)

// While a route has joined the common section, its own has no limit, and each of
// its running calls holds a slot in both. The route's lock is taken first.

// inCommon runs f on the common section, under its lock.
func (r *Route) inCommon(f func(common *section)) {
	c := &r.shedder.common
	c.mu.Lock()
	defer c.mu.Unlock()
	f(c)
}

// regroupLocked joins or leaves the common section, as the route's rule sees fit.
func (r *Route) regroupLocked(now time.Duration) {
	r.inCommon(func(c *section) {
		c.held += r.rule.Regroup(&c.rule)
		c.relimitLocked(now)
	})
	r.relimitLocked(now)
}

// takeSlots waits for the limit that applies to the route, and reports whether that
// was the common one. A call waits for one while holding neither, since the route
// may join or leave meanwhile, and then the call has to queue again.
func (r *Route) takeSlots(ctx context.Context, t *ticket) (common bool, err error) {
	for {
		if err := r.takeSlot(ctx, t); err != nil {
			return false, err
		}
		if !r.adjustIfJoined(-1) {
			return false, nil
		}
		if err := r.takeCommonSlot(ctx, t); err != nil {
			return false, err
		}
		if r.adjustIfJoined(1) {
			return true, nil
		}
		r.shedder.common.release()
	}
}

// adjustIfJoined changes the count of the route's own slots, if those have no limit
// because it has joined.
func (r *Route) adjustIfJoined(change int) (joined bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if joined = r.rule.Joined() && r.fixed == 0; joined {
		r.held += change
	}
	return joined
}

func (r *Route) takeCommonSlot(ctx context.Context, t *ticket) error {
	var taken bool
	r.inCommon(func(c *section) {
		if taken = c.takeLocked(); !taken {
			c.holdLocked(r.shedder.now())
		}
	})
	if taken {
		return nil
	}
	r.waitingInCommon.Add(1)
	defer r.waitingInCommon.Add(-1)
	return r.shedder.common.takeSlot(ctx, t)
}

// startInCommonLocked counts a call that starts. The route may have joined or left
// since the call did or did not take a slot there.
func (r *Route) startInCommonLocked(now, since time.Duration, call Call, hasSlot bool) {
	r.inCommon(func(c *section) {
		if hasSlot {
			c.held--
		}
		if r.rule.Joined() {
			c.held++
			c.rule.Mix(&r.rule)
			c.rule.Start(now, since, call.class())
		}
		c.relimitLocked(now)
	})
}
