package rule

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Calls that come in waves leave windows in which many end and none starts. A
// route that forgot its class there would later give way to itself.
func TestRouteKeepsItsClassWhileNoCallStarts(t *testing.T) {
	const class, wave = 2, 100
	r := New(new(Group))
	for range wave {
		r.Start(0, 0, class)
	}
	for i := range wave {
		took := time.Duration(10+i) * time.Millisecond
		r.End(took, took, Served)
		assert.Equal(t, class, r.lowestClass())
	}
}

// A driver runs a rule against a backlog that never ends, on one core: each call
// waits 10 ms and then computes for 2 ms, so six calls keep the core busy.
type driver struct {
	Rule
	now     time.Duration
	started []time.Duration
}

// run ends a call for every 2 ms or so of d. The core counts as behind while more
// than tolerated calls are in flight.
func (r *driver) run(d time.Duration, most, tolerated int) {
	for end := r.now + d; r.now < end; {
		r.Held(r.now)
		for len(r.started) < min(r.Limit(), most) {
			r.Start(r.now, r.now, 0)
			r.started = append(r.started, r.now)
		}
		r.now = max(r.now+2*time.Millisecond, r.started[0]+12*time.Millisecond)
		took := r.now - r.started[0]
		if len(r.started) > tolerated && r.Late(took) {
			r.Crowded()
		}
		r.started = r.started[1:]
		r.End(r.now, took, Served)
	}
}

// The scheduler is never behind in virtual time, so this cannot go through a shedder.
func TestProcessorThatIsBehindLowersTheLimit(t *testing.T) {
	limitWith := func(tolerated int) int {
		r := driver{Rule: New(new(Group))}
		r.run(2*time.Second, 10, math.MaxInt) // a baseline with a queue in it
		r.run(2*time.Second, 30, tolerated)
		return r.Limit()
	}
	assert.InDelta(t, 7, limitWith(7), 1)
	assert.Greater(t, limitWith(math.MaxInt), 10, "control")
}

func TestCrowdOfCallsThatAreNoSamplesLeavesRoom(t *testing.T) {
	r := driver{Rule: New(new(Group))}
	r.run(2*time.Second, 10, math.MaxInt)
	r.run(2*time.Second, 30, math.MaxInt)
	for range 1000 {
		r.Crowded()
	}
	r.run(2*time.Second, 30, math.MaxInt)
	assert.GreaterOrEqual(t, r.Limit(), 6)
}

// Whatever calls do, in whatever order, the arithmetic stays sound.
func TestLimitAndBaselineStayFinite(t *testing.T) {
	type call struct {
		rule       *Rule
		start, end time.Duration
	}
	var joinedSteps int
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		scale := func(unit time.Duration) time.Duration { return unit << random.IntN(12) }
		group := new(Group)
		rules := slices.Clip([]*Rule{new(New(group)), new(New(group)), new(New(group))}[:1+seed%3])
		common := new(New(group))
		regroup := func(r *Rule) {
			if r.Restless() {
				r.Regroup(common)
			}
		}
		var calls []call
		var now, gap, took, queueing time.Duration
		for step := range 6000 {
			if step%(100+int(seed)*5) == 0 {
				gap, took, queueing = scale(10*time.Microsecond), scale(50*time.Microsecond), scale(time.Microsecond)*time.Duration(random.IntN(2))
			}
			now += time.Duration(random.ExpFloat64() * float64(gap))
			calls = slices.DeleteFunc(calls, func(c call) bool {
				if c.end <= now {
					outcome := []Outcome{Served, Served, Served, Served, Outcome(seed % 4)}[random.IntN(5)]
					if c.rule.Joined() {
						common.End(now, now-c.start, outcome)
					}
					c.rule.End(now, now-c.start, outcome)
					regroup(c.rule)
				}
				return c.end <= now
			})
			i := random.IntN(len(rules))
			r := rules[i]
			r.Arrive(now, false)
			regroup(r)
			limiting := r
			if r.Joined() {
				limiting, joinedSteps = common, joinedSteps+1
			}
			if limiting.inFlight < float64(min(limiting.Limit(), 300)) {
				if r.Joined() {
					common.Mix(r)
					common.Start(now, now, 0)
				}
				r.Start(now, now, i*int(seed%2))
				r.CheckStall()
				calls = append(calls, call{r, now, now + took + queueing*time.Duration(len(calls))})
			} else {
				limiting.Held(now)
				limiting.Review(now, random.IntN(100))
				limiting.Refused(now)
			}
			var joinedInFlight float64
			for _, r := range append(rules, common) {
				if r.Joined() {
					joinedInFlight += r.inFlight
				}
				if sum := r.limit + r.base.latency + r.base.spread + r.base.rate + r.capacity; r.Limit() < 1 || !(sum < 1e12) {
					require.FailNow(t, "unsound", "seed %d, step %d: %+v", seed, step, r)
				}
			}
			if common.inFlight != joinedInFlight {
				require.FailNow(t, "miscounted", "seed %d, step %d: %v calls, not %v", seed, step, common.inFlight, joinedInFlight)
			}
		}
	}
	assert.Greater(t, joinedSteps, 1000, "the common rule was tried too")
}
