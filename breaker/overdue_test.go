package breaker_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/breaker"
)

var watched = breaker.Call{HangAfter: 5 * time.Second}

// hanging makes watched calls until one is refused, and never ends those that hang.
func (r *rig) hanging(perSecond int, d time.Duration, hangs func() bool) {
	for start := time.Now(); time.Since(start) < d; time.Sleep(time.Second / time.Duration(perSecond)) {
		p, err := r.AllowCall(watched)
		if err != nil {
			return
		}
		if !hangs() {
			p.Done(breaker.Success)
		}
	}
}

func TestHungBackendTrips(t *testing.T) {
	for perSecond, within := range map[int]time.Duration{1: 15 * time.Second, 5000: 6 * time.Second} {
		run(t, breaker.Config{}, func(t *testing.T, r *rig) {
			r.hanging(perSecond, 20*time.Second, never)
			r.hanging(perSecond, within, always)
			assert.Regexp(t, `^(\d+) of \d+ failed: \d+ hung$`, r.refusal().Why)
		})
	}
}

func TestHungBackendTripsWhenEveryCallerIsStuck(t *testing.T) {
	run(t, breaker.Config{}, func(_ *testing.T, r *rig) {
		r.hanging(5000, time.Second, never)
		for range 50 {
			r.begin(watched)
		}
		time.Sleep(5600 * time.Millisecond)
		r.want(breaker.Open)
	})
}

func TestSomeHungCallsDoNotTrip(t *testing.T) {
	t.Run("a blip", func(t *testing.T) {
		run(t, breaker.Config{}, func(t *testing.T, r *rig) {
			r.hanging(5000, 50*time.Millisecond, always)
			r.hanging(5000, 10*time.Second, never)
			r.want(breaker.Closed)
			assert.EqualValues(t, 250, r.Stats().Failures)
		})
	})
	for _, window := range []breaker.Window{breaker.Adaptive, breaker.LastCalls, breaker.LastPeriod, breaker.Consecutive} {
		t.Run("one in three, "+window.String(), func(t *testing.T) {
			run(t, breaker.Config{Window: window}, func(t *testing.T, r *rig) {
				n := 0
				r.hanging(5000, 8*time.Second, func() bool { n++; return n%3 == 0 })
				r.want(breaker.Closed)
				assert.InEpsilon(t, 5000, r.Stats().Failures, 0.01)
			})
		})
	}
}

func TestHungCallIsCountedOnce(t *testing.T) {
	run(t, breaker.Config{}, func(t *testing.T, r *rig) {
		permits := []*breaker.Permit{r.begin(watched), r.begin(watched), r.begin(watched)}
		time.Sleep(time.Minute)
		for i, outcome := range []breaker.Outcome{breaker.Ignored, breaker.Success, breaker.Failure} {
			permits[i].Done(outcome)
		}
		assert.Equal(t, breaker.Stats{WindowCalls: 3, WindowFailures: 3, Failures: 3}, r.Stats())
	})
}

func TestIdleCallsAreNoSample(t *testing.T) {
	run(t, breaker.Config{SlowCall: time.Second}, func(t *testing.T, r *rig) {
		for range 100 {
			r.begin(breaker.Call{Stream: true})
			time.Sleep(time.Minute)
		}
		assert.Zero(t, r.Stats())
	})
}

func TestSlowCallsCountWhileTheyRun(t *testing.T) {
	run(t, breaker.Config{SlowCall: time.Second}, func(t *testing.T, r *rig) {
		for range 20 {
			r.begin(breaker.Call{})
		}
		time.Sleep(999 * time.Millisecond)
		assert.Zero(t, r.Stats().Slow)
		time.Sleep(600 * time.Millisecond)
		assert.Equal(t, "20 of 20 took 1s or longer", r.refusal().Why)
	})
}

func TestSlowCallsThatFailAreFailuresToo(t *testing.T) {
	for _, window := range []breaker.Window{breaker.Adaptive, breaker.LastCalls, breaker.LastPeriod} {
		run(t, breaker.Config{Window: window, SlowCall: 100 * time.Millisecond, SlowRate: 1}, func(t *testing.T, r *rig) {
			for range 10 {
				r.want(breaker.Closed)
				r.calls(1, breaker.Success)
				p := r.begin(breaker.Call{})
				time.Sleep(200 * time.Millisecond)
				p.Fail("timeout")
			}
			assert.Equal(t, "10 of 20 failed: 10 timeout", r.refusal().Why)
		})
	}
}
