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
)

// A trend tells overload from a burst or a pause. All three make a long line,
// but only overload keeps it growing.
type trend struct {
	start           time.Duration // of the tick
	length          time.Duration // of the last one
	startSize       int
	arrivals, lost  int  // in the tick
	growing, excess int  // ticks in a row that grew, and the calls lost in them
	expired         bool // in the tick, the call at the front ran out of time
	expiring        int  // ticks in which one did
	until           time.Duration
	// surplus weighs the calls lately refused against the times the line ran empty,
	// which a server that is really overloaded seldom lets it do.
	surplus int
	spare   int  // calls to keep, which grows each time the overloaded line runs empty
	ranDry  bool // in the tick
	patient bool
}

func (t *trend) overloaded(now time.Duration) bool { return now < t.until }

func (t *trend) overload(now time.Duration) {
	t.until = max(t.until, now+max(overloadHold, 3*min(t.length, time.Second)))
}

// rising reports whether a line of this size is growing by more than chance.
func (t *trend) rising(size int) bool {
	return size >= standingSize && (t.growing > 0 || t.startSize == 0)
}

// restart forgets the growth of a line that has emptied.
func (t *trend) restart(now time.Duration) {
	if t.overloaded(now) {
		t.surplus--
		t.spare, t.ranDry = min(t.spare+2, maxSpare), true
	} else {
		*t = trend{start: now, patient: t.patient}
	}
}

// refused counts a call that left unserved. One that could not wait long says
// nothing about the server.
func (t *trend) refused(now, waited time.Duration, oldest bool) {
	if t.overloaded(now) || waited >= standingAge {
		t.lost++
	}
	t.expired = t.expired || oldest && waited >= standingAge
}

func (t *trend) arrived(now time.Duration, size int, oldest time.Duration) {
	if t.arrivals++; now-t.start >= tickTime && t.arrivals >= tickArrivals {
		t.tick(now, size)
	}
	if !t.patient && t.growing >= burstTicks && size+t.excess >= standingSize && oldest >= standingAge {
		t.growing = 0
		t.overload(now)
	}
}

func (t *trend) tick(now time.Duration, size int) {
	t.length = now - t.start
	var overloaded bool
	switch {
	case t.overloaded(now):
		t.growing, t.excess = 0, 0
		t.surplus = t.surplus*3/4 + t.lost
		if !t.ranDry {
			t.spare = max(t.spare-1, 0)
		}
		t.ranDry = false
		overloaded = 20*t.lost >= t.arrivals && t.surplus > 0
	case size+t.lost > t.startSize:
		t.growing++
		t.excess += t.lost
	default:
		t.growing, t.excess = 0, 0
	}
	// A line that stands at its callers' deadlines has no room to grow.
	if t.expired && !t.overloaded(now) {
		t.expiring++
	}
	if t.expired = false; overloaded || t.expiring >= burstTicks {
		t.expiring = 0
		t.overload(now)
	}
	t.start, t.startSize, t.arrivals, t.lost = now, size, 0, 0
}
