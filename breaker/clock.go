package breaker

import (
	"math"
	"time"
)

// An Instant is a reading of the monotonic clock. It costs half of a
// [time.Now], and a caller that times its calls can share it through [Call].
type Instant int64

const endOfTime Instant = math.MaxInt64

var origin = time.Now()

// Now reads the monotonic clock.
func Now() Instant { return Instant(time.Since(origin)) }

// Sub returns the time from u to t.
func (t Instant) Sub(u Instant) time.Duration { return time.Duration(t - u) }

// add returns the instant d after t, where d is not negative. It saturates.
func (t Instant) add(d time.Duration) Instant {
	if sum := t + Instant(d); sum >= t {
		return sum
	}
	return endOfTime
}
