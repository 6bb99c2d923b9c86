package queue

import "time"

const (
	// A tick lasts until both its time and its arrivals are reached, so that a
	// server with few calls is not judged on chance.
	tickTime     = 40 * time.Millisecond
	tickArrivals = 6
	// burstTicks is how many ticks in a row a line must grow to be overloaded.
	burstTicks = 4
	// Chance alone builds lines shorter or younger than this on a busy server.
	standingSize = 24
	standingAge  = 40 * time.Millisecond
	// overloadHold is how long overload outlasts the last tick that showed it.
	overloadHold = 250 * time.Millisecond
	// rankAge is the wait from which a growing line serves by rank.
	rankAge = 15 * time.Millisecond
)

// A trend tells overload from a burst or a pause. All three make a long line,
// but only overload keeps it growing.
type trend struct {
	start           time.Duration // of the tick
	startSize       int
	arrivals, lost  int // in the tick
	growing, excess int // ticks in a row that grew, and the calls lost in them
	until           time.Duration
}

func (t *trend) overloaded(now time.Duration) bool { return now < t.until }

func (t *trend) overload(now time.Duration) { t.until = max(t.until, now+overloadHold) }

func (t *trend) byRank(now, oldest time.Duration) bool {
	return t.overloaded(now) || t.growing > 0 && oldest > rankAge
}

// restart forgets the growth of a line that has emptied.
func (t *trend) restart(now time.Duration) {
	if !t.overloaded(now) {
		*t = trend{start: now}
	}
}

// refused counts a call that left unserved. One that could not wait long says
// nothing about the server.
func (t *trend) refused(now, waited time.Duration) {
	if t.overloaded(now) || waited >= standingAge {
		t.lost++
	}
}

func (t *trend) arrived(now time.Duration, size int, oldest time.Duration) {
	t.arrivals++
	length := now - t.start
	if length < tickTime || t.arrivals < tickArrivals {
		return
	}
	var overloaded bool
	switch {
	case t.overloaded(now):
		t.growing, t.excess = 0, 0
		overloaded = 20*t.lost >= t.arrivals
	case size+t.lost > t.startSize:
		t.growing++
		t.excess += t.lost
		overloaded = t.growing >= burstTicks && size+t.excess >= standingSize && oldest >= standingAge
	default:
		t.growing, t.excess = 0, 0
	}
	if overloaded {
		t.until = now + max(overloadHold, 3*min(length, time.Second))
	}
	t.start, t.startSize, t.arrivals, t.lost = now, size, 0, 0
}
