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
	sampleEvery  = time.Millisecond
	knownAfter   = 10  // samples
	halveAt      = 512 // samples
	longestLasts = 10 * time.Minute

	minHang     = 5 * time.Second
	unknownHang = time.Minute
)

// Latency is how long a method's recent successes took, to within 10%. For a
// stream it is the time until it ended or proved healthy. It is zero until a
// call has succeeded.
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

	mu           sync.Mutex
	counts       [latencyBuckets]uint16
	total        int
	longest      [2]time.Duration // in this period and the one before
	longestSince breaker.Instant
}

// wants reports whether to time a call that starts now.
func (l *latencyTracker) wants(now breaker.Instant) bool {
	next := l.nextSample.Load()
	return next == 0 || int64(now) >= next && l.nextSample.CompareAndSwap(next, int64(now)+int64(sampleEvery))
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

// add records a success that began at start and ends now.
func (l *latencyTracker) add(start breaker.Instant) {
	now := breaker.Now()
	took := now.Sub(start)
	bucket := int(math.Log2(max(float64(took)/float64(time.Microsecond), 1)) * bucketsPerOctave)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.total == 0 || now.Sub(l.longestSince) >= longestLasts {
		l.longest, l.longestSince = [2]time.Duration{0, l.longest[0]}, now
	}
	l.longest[0] = max(l.longest[0], took)
	if l.total >= halveAt {
		l.total = 0
		for i := range l.counts {
			l.counts[i] /= 2
			l.total += int(l.counts[i])
		}
	}
	l.counts[min(bucket, latencyBuckets-1)]++
	l.total++

	// The longest success counts because a long poll is quick until it is idle.
	usual := bucketTime(l.quantileLocked(0.75))
	hang := max(minHang, 10*usual, 2*l.longestLocked())
	if l.total < knownAfter {
		l.hang.Store(int64(max(hang, unknownHang)))
		return
	}
	l.hang.Store(int64(hang))
	l.usual.Store(int64(usual))
	l.nextSample.CompareAndSwap(0, int64(now))
}

func (l *latencyTracker) stats() Latency {
	l.mu.Lock()
	defer l.mu.Unlock()
	longest := l.longestLocked()
	middle := func(q float64) time.Duration { return min(bucketTime(l.quantileLocked(q)+0.5), longest) }
	return Latency{P50: middle(0.5), P99: middle(0.99), Max: longest}
}

func (l *latencyTracker) longestLocked() time.Duration { return max(l.longest[0], l.longest[1]) }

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
