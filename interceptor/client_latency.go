package interceptor

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/breaker"
)

const (
	// Buckets are a quarter of an octave wide, from 1µs to over an hour.
	bucketsPerOctave = 4
	latencyBuckets   = 32 * bucketsPerOctave

	// Timing a call costs a second clock read and a lock, so once the normal time
	// is known at most one call in each sampleEvery is timed.
	sampleEvery = time.Millisecond
	knownAfter  = 10  // samples
	halveAt     = 512 // samples

	minHang     = 5 * time.Second
	unknownHang = time.Minute
	// The calls that have ended are the quick ones, so they show the normal time
	// only once there are this many for each call that is still running.
	endedPerRunning = 4
	// A success that takes longCall would raise the limit for a hang.
	longCall     = minHang / 2
	longestLasts = 10 * time.Minute
	habitLasts   = 24 * time.Hour
)

// Latency is how long a method's recent successes took, to within 10%. It is
// zero until a call has succeeded, and for a streaming method, whose calls last
// as long as their callers like.
type Latency struct {
	P50, P99 time.Duration
	// Max is the longest of those timed in the last ten to twenty minutes.
	Max time.Duration
}

// A latencyTracker learns the time that a method takes when it is healthy.
type latencyTracker struct {
	nextSample atomic.Int64 // an Instant, or zero until the normal time is known
	usual      atomic.Int64 // three in four successes take up to this; zero until known
	hang       atomic.Int64 // zero until known

	mu      sync.Mutex
	counts  [latencyBuckets]uint16
	total   int
	settled bool // the successes are a fair sample of the calls

	// One stall leaves a long success too, so longest is soon forgotten. A long
	// poll takes long time after time, and habit outlasts its busy hours.
	longest, habit fadingMax
	lastLong       time.Duration
	lastLongEnd    breaker.Instant
}

// A fadingMax is the greatest duration of the last one to two periods.
type fadingMax struct {
	current, previous time.Duration
	since             breaker.Instant
}

func (f *fadingMax) add(d time.Duration, now breaker.Instant, period time.Duration) {
	switch age := now.Sub(f.since); {
	case f.get() == 0, age >= 2*period:
		*f = fadingMax{since: now}
	case age >= period:
		*f = fadingMax{previous: f.current, since: now}
	}
	f.current = max(f.current, d)
}

func (f *fadingMax) get() time.Duration { return max(f.current, f.previous) }

// wants reports whether to time a call that starts now.
func (l *latencyTracker) wants(now breaker.Instant) bool {
	next := l.nextSample.Load()
	return next == 0 || int64(now) >= next && l.nextSample.CompareAndSwap(next, int64(now)+int64(sampleEvery))
}

// outlasted reports whether others have been timed since long after start, so
// that a call which began then is known to be long without a look at the clock.
func (l *latencyTracker) outlasted(start breaker.Instant) bool {
	next := l.nextSample.Load()
	return next != 0 && breaker.Instant(next).Sub(start) >= longCall
}

// needs returns the time that a deadline must leave for a timeout to be the
// server's fault. It is zero while that is not known.
func (l *latencyTracker) needs() time.Duration { return time.Duration(l.usual.Load()) }

// hangAfter returns the time beyond which a running call is taken to hang.
func (l *latencyTracker) hangAfter() time.Duration {
	if hang := l.hang.Load(); hang != 0 {
		return time.Duration(hang)
	}
	return unknownHang
}

// add records a success that began at start and ends now. One that was not
// chosen as a sample counts only as a long one. ended and running are the
// method's calls that have succeeded, and that are in flight.
func (l *latencyTracker) add(start breaker.Instant, sample bool, ended, running uint64) {
	now := breaker.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if sample {
		l.countLocked(now.Sub(start))
	}
	l.noteLengthLocked(start, now)

	usual := bucketTime(l.quantileLocked(0.75))
	if l.total >= knownAfter {
		l.usual.Store(int64(usual))
		l.nextSample.CompareAndSwap(0, int64(now))
		l.settled = l.settled || ended >= endedPerRunning*running
	}
	least := unknownHang
	if l.settled {
		least = minHang
	}
	// The longest success counts because a long poll is quick until it is idle.
	l.hang.Store(int64(max(least, 10*usual, 2*l.longest.get(), 2*l.habit.get())))
}

func (l *latencyTracker) countLocked(took time.Duration) {
	if l.total >= halveAt {
		l.total = 0
		for i := range l.counts {
			l.counts[i] /= 2
			l.total += int(l.counts[i])
		}
	}
	bucket := int(math.Log2(max(float64(took)/float64(time.Microsecond), 1)) * bucketsPerOctave)
	l.counts[min(bucket, latencyBuckets-1)]++
	l.total++
}

func (l *latencyTracker) noteLengthLocked(start, now breaker.Instant) {
	took := now.Sub(start)
	var twice time.Duration // what two calls, one after the other, have both taken
	if took >= longCall && (l.lastLong == 0 || start >= l.lastLongEnd) {
		if start.Sub(l.lastLongEnd) < habitLasts {
			twice = min(took, l.lastLong)
		}
		l.lastLong, l.lastLongEnd = took, now
	}
	l.longest.add(took, now, longestLasts)
	l.habit.add(twice, now, habitLasts)
}

func (l *latencyTracker) stats() Latency {
	l.mu.Lock()
	defer l.mu.Unlock()
	longest := l.longest.get()
	middle := func(q float64) time.Duration { return min(bucketTime(l.quantileLocked(q)+0.5), longest) }
	return Latency{P50: middle(0.5), P99: middle(0.99), Max: longest}
}

// quantileLocked returns the number of the bucket that holds quantile q.
func (l *latencyTracker) quantileLocked(q float64) float64 {
	rest := int(math.Ceil(q * float64(l.total)))
	for i, n := range &l.counts {
		if rest -= int(n); rest <= 0 {
			return float64(i)
		}
	}
	return 0
}

// bucketTime returns the time at which a bucket begins.
func bucketTime(bucket float64) time.Duration {
	return time.Duration(math.Exp2(bucket/bucketsPerOctave) * float64(time.Microsecond))
}
