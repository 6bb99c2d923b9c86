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

// takeCommonSlot waits for the common limit, if it applies to the route.
func (r *Route) takeCommonSlot(ctx context.Context, t *ticket) (taken bool, err error) {
	r.mu.Lock()
	joined := r.rule.Joined()
	r.mu.Unlock()
	if !joined {
		return false, nil
	}
	r.inCommon(func(c *section) {
		if taken = c.takeLocked(); !taken {
			c.holdLocked(r.shedder.now())
		}
	})
	if !taken {
		r.waitingInCommon.Add(1)
		defer r.waitingInCommon.Add(-1)
		err = r.shedder.common.takeSlot(ctx, t)
	}
	return err == nil, err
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
