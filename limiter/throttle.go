package limiter

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

// ErrThrottled is returned for a call that the client held back because the
// server is shedding.
var ErrThrottled = errors.New("throttled while the server sheds load")

const (
	// The cutoff is recomputed at the end of a round. A round lasts until it
	// has both minRound and roundSamples, or until maxRound.
	minRound     = 100 * time.Millisecond
	maxRound     = time.Second
	roundSamples = 10

	// calmAfter is how long after the last shed the throttle lets all calls go.
	calmAfter = time.Second
	// restAfter is how much longer it keeps counting, so that a client with few
	// calls, which meets a shed only now and then, need not learn again.
	restAfter = 5 * time.Second
	// maxPushback bounds how long one reply can hold a client back.
	maxPushback = 30 * time.Second
)

// A Throttle refuses calls in the client while the server sheds them, so that
// the server spends its time on work and not on saying no.
//
// It follows the adaptive throttle of Google's SRE book: send at most
// Ratio times as many calls as the server accepts. It departs from it in that
// the calls refused are not chosen at random but are those of the lowest
// priority and, within it, of the worst rank; and in that it remembers a few
// hundred milliseconds rather than minutes, and stops a second after the last shed.
//
// It is safe for concurrent use. Until it is told of a shed it counts nothing,
// and each call costs one atomic load.
type Throttle struct {
	awake atomic.Bool // written under mu

	mu         sync.Mutex
	ratio      float64
	budget     *throttleBudget // nil at rest
	roundStart time.Time
	calmAt     [throttleClasses]time.Time // when each class is free again
	pushbackAt time.Time                  // when the server wants to be called again
	refused    uint64
	sheds      uint64
}

// ThrottleStats is the state of a [Throttle]. Counters start at its creation.
type ThrottleStats struct {
	// Share is the part of recent calls that the throttle lets through, from 0 to 1.
	Share float64

	Refused uint64 // calls refused here
	Sheds   uint64 // calls that the server shed
}

// NewThrottle returns a throttle at rest, or an error that names every bad field.
func NewThrottle(cfg ThrottleConfig) (*Throttle, error) {
	t := new(Throttle)
	if err := t.Update(cfg); err != nil {
		return nil, err
	}
	return t, nil
}

// Update applies cfg and keeps what the throttle has learned.
func (t *Throttle) Update(cfg ThrottleConfig) error {
	if err := cfg.Validate(); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ratio = cfg.withDefaults().Ratio
	return nil
}

// Resting reports whether the throttle has seen no recent shed. Allow would
// then let any call pass, so a caller can save finding its priority and rank.
func (t *Throttle) Resting() bool { return !t.awake.Load() }

// Allow decides whether to send a call. It fails with [ErrThrottled] and the
// time after which a retry has a chance.
//
// The rank orders the calls of a priority as [Call.Rank] does: the lowest is
// refused first. Draw it at random, once for all the calls of one request, so
// that they share their fate. Report each allowed call to Accepted or Shed.
func (t *Throttle) Allow(priority Priority, rank uint8) (retryAfter time.Duration, err error) {
	if t.Resting() {
		return 0, nil
	}
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.advanceLocked(now) {
		return 0, nil
	}
	class := throttleClass(priority)
	fits := t.budget.request(class, rank, now.Sub(t.roundStart))
	held := t.budget.stalled() && now.Before(t.pushbackAt)
	if fits && !held || !now.Before(t.calmAt[class]) {
		return 0, nil
	}
	t.refused++
	return max(t.pushbackAt.Sub(now), minRound), ErrThrottled
}

// Accepted reports an allowed call that ended in anything but a shed.
func (t *Throttle) Accepted() {
	if t.awake.Load() {
		t.accepted()
	}
}

func (t *Throttle) accepted() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.budget != nil {
		t.budget.round.accepts++
	}
}

// Shed reports a call that the server refused for overload, with the wait that
// it asked for, if any. Pushback stops all calls only while the server accepts
// none; from one that still does, it prolongs the throttling.
func (t *Throttle) Shed(priority Priority, pushback time.Duration) {
	pushback = min(max(pushback, 0), maxPushback)
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.advanceLocked(now) {
		t.budget = newThrottleBudget()
		t.roundStart = now
		t.awake.Store(true)
	}
	t.sheds++
	t.budget.round.sheds++
	t.pushbackAt = now.Add(pushback)

	// A shed says nothing against the classes above it.
	calmAt := now.Add(calmAfter + pushback)
	for class := throttleClass(priority); class < throttleClasses; class++ {
		if calmAt.After(t.calmAt[class]) {
			t.calmAt[class] = calmAt
		}
	}
}

// Stats returns the current state.
func (t *Throttle) Stats() ThrottleStats {
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	stats := ThrottleStats{Share: 1, Refused: t.refused, Sheds: t.sheds}
	if t.advanceLocked(now) && now.Before(t.calmAt[throttleClasses-1]) {
		stats.Share = t.budget.share
	}
	return stats
}

// advanceLocked ends the round if it is due, and reports whether the throttle is awake.
func (t *Throttle) advanceLocked(now time.Time) bool {
	if t.budget == nil {
		return false
	}
	if now.Sub(t.calmAt[throttleClasses-1]) >= restAfter {
		t.budget = nil
		t.awake.Store(false)
		return false
	}
	elapsed := now.Sub(t.roundStart)
	if elapsed >= maxRound || elapsed >= minRound && t.budget.round.total() >= roundSamples {
		t.budget.endRound(t.ratio, elapsed)
		t.roundStart = now
	}
	return true
}
