package breaker_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/breaker"
)

// model is the breaker as the manual describes it, with no thought for speed:
// it keeps every call, and is told of every tick of the clock.
type model struct {
	cfg     breaker.Config
	now     time.Duration
	state   breaker.State
	opened  int
	history []*result
	running []*modelCall // begun in this state, and not yet counted as hung
	until   time.Duration
	openFor time.Duration
	proven  int
}

type result struct {
	at           time.Duration
	failed, slow bool
}

type modelCall struct {
	breaker.Call
	start time.Duration
	slow  bool
}

func (m *model) enter(state breaker.State) {
	if state == breaker.Open {
		m.openFor = min(2*m.openFor, m.cfg.MaxOpenFor)
		if m.state == breaker.Closed {
			m.openFor = m.cfg.OpenFor
		}
		m.until = m.now + m.openFor
		m.opened++
	}
	m.state, m.history, m.running, m.proven = state, nil, nil, 0
}

func (m *model) allow(call breaker.Call) *modelCall {
	taken := m.proven
	for _, c := range m.running {
		if m.now-c.start < m.cfg.ProbeTimeout {
			taken++
		}
	}
	if m.state == breaker.Open || m.state == breaker.HalfOpen && taken >= m.cfg.Probes {
		return nil
	}
	m.running = append(m.running, &modelCall{Call: call, start: m.now})
	return m.running[len(m.running)-1]
}

// release reports whether c's result still counts.
func (m *model) release(c *modelCall) bool {
	i := slices.Index(m.running, c)
	if i >= 0 {
		m.running = slices.Delete(m.running, i, i+1)
	}
	return i >= 0
}

func (m *model) done(c *modelCall, outcome breaker.Outcome) {
	switch {
	case !m.release(c):
	case outcome == breaker.Failure:
		m.bad(result{m.now, true, c.slow})
	case outcome == breaker.Success && !c.slow:
		m.history = append(m.history, &result{at: m.now})
		if m.proven++; m.state == breaker.HalfOpen && m.proven == m.cfg.Probes {
			m.enter(breaker.Closed)
		}
	}
}

func (m *model) tick(d time.Duration) {
	m.now += d
	if m.state == breaker.Open && m.now >= m.until {
		m.enter(breaker.HalfOpen)
	}
	for _, c := range slices.Clone(m.running) {
		switch age := m.now - c.start; {
		case !slices.Contains(m.running, c):
		case age == c.HangAfter:
			m.release(c)
			m.bad(result{m.now, true, c.slow})
		case age == m.cfg.SlowCall && !c.Stream:
			c.slow = true
			m.bad(result{m.now, false, true})
		}
	}
}

func (m *model) bad(r result) {
	onlySlow := func(r *result) bool { return r.slow && !r.failed }
	window := slices.Clone(m.window())
	slices.Reverse(window)
	if i := slices.IndexFunc(window, onlySlow); i >= 0 && r.slow && r.failed {
		window[i].failed = true
	} else {
		m.history = append(m.history, &r)
	}
	if m.state == breaker.HalfOpen || m.trips() {
		m.enter(breaker.Open)
	}
}

func (m *model) lastCalls() []*result { return m.history[max(0, len(m.history)-m.cfg.Calls):] }

// from returns the history from the first result that matches.
func (m *model) from(match func(*result) bool) []*result {
	if i := slices.IndexFunc(m.history, match); i >= 0 {
		return m.history[i:]
	}
	return nil
}

func (m *model) window() []*result {
	recent := func(r *result) bool { return m.now-r.at < m.cfg.Period }
	switch m.cfg.Window {
	case breaker.LastPeriod:
		return m.from(recent)
	case breaker.Adaptive:
		if w := m.from(func(r *result) bool { return r.failed && recent(r) }); len(w) > m.cfg.Calls {
			return w
		}
	}
	return m.lastCalls()
}

func count(results []*result) (failed, slow int) {
	for _, r := range results {
		if r.failed {
			failed++
		}
		if r.slow {
			slow++
		}
	}
	return failed, slow
}

func (m *model) overRate(results []*result) bool {
	failed, slow := count(results)
	n := float64(len(results))
	return float64(failed)/n >= m.cfg.FailureRate || float64(slow)/n >= m.cfg.SlowRate
}

func (m *model) trips() bool {
	w := m.window()
	if m.cfg.Window == breaker.Consecutive {
		failed, slow := count(w)
		return max(failed, slow) == m.cfg.Calls
	}
	if len(w) < m.cfg.MinCalls || !m.overRate(w) {
		return false
	}
	if m.cfg.Window != breaker.Adaptive {
		return true
	}
	// The window's older part ends at its first failure of the last half period.
	older := w[:slices.IndexFunc(w, func(r *result) bool { return r.failed && m.now-r.at < m.cfg.Period/2 })]
	failed, _ := count(older)
	return failed > 0 && m.overRate(m.lastCalls()) && (len(w) <= m.cfg.Calls || m.overRate(older))
}

// The model's clock moves in ticks that are longer than a bucket, so the two must agree exactly.
const tick = 50 * time.Millisecond

func randomConfig(random *rand.Rand, window breaker.Window) breaker.Config {
	ticks := func(most int) time.Duration { return time.Duration(1+random.IntN(most)) * tick }
	cfg := breaker.Config{
		Window: window, Calls: 1 + random.IntN(12), Period: ticks(20),
		FailureRate: float64(1+random.IntN(10)) / 10, SlowCall: breaker.Never, SlowRate: float64(1+random.IntN(10)) / 10,
		OpenFor: ticks(5), Probes: 1 + random.IntN(3), ProbeTimeout: ticks(8),
	}
	cfg.MinCalls, cfg.MaxOpenFor = 1+random.IntN(cfg.Calls), cfg.OpenFor+ticks(20)
	if exact(window) && random.IntN(2) == 0 {
		cfg.SlowCall = ticks(6)
	}
	return cfg
}

// exact reports whether a window finds overdue calls at the very moment they fall due.
func exact(w breaker.Window) bool { return w == breaker.LastCalls || w == breaker.Consecutive }

func TestBreakerAgreesWithTheModel(t *testing.T) {
	for window := breaker.Adaptive; window <= breaker.Consecutive; window++ {
		opened := 0
		for seed := range uint64(100) {
			random := rand.New(rand.NewPCG(seed, uint64(window)))
			m := &model{cfg: randomConfig(random, window)}
			t.Run(fmt.Sprint(window, "/", seed), func(t *testing.T) {
				run(t, m.cfg, func(t *testing.T, r *rig) { compare(t, r, m, random) })
			})
			opened += m.opened
		}
		require.Greater(t, opened, 500, "the runs of %v must reach every state", window)
	}
}

func compare(t *testing.T, r *rig, m *model, random *rand.Rand) {
	type pair struct {
		permit *breaker.Permit
		call   *modelCall
	}
	var held []pair
	failureRate, slept := random.Float64(), false
	for step := range 1000 {
		switch op := random.IntN(100); {
		case op < 42:
			call := breaker.Call{Stream: random.IntN(5) == 0}
			// Calls that fall due together may be counted in any order, so only the
			// first call of a tick can be slow or hung.
			if slept && exact(m.cfg.Window) && m.cfg.SlowCall == breaker.Never {
				call.HangAfter = 3 * tick
			}
			if !slept && m.cfg.SlowCall != breaker.Never {
				call.Stream = true
			}
			slept = false
			p, err := r.AllowCall(call)
			c := m.allow(call)
			require.Equal(t, c == nil, err != nil, "step %d: refused; %+v", step, m.cfg)
			held = append(held, pair{&p, c})
		case op < 85 && len(held) > 0:
			i, outcome := random.IntN(len(held)), breaker.Success
			if random.Float64() < failureRate {
				outcome = breaker.Failure
			} else if random.IntN(10) == 0 {
				outcome = breaker.Ignored
			}
			held[i].permit.Done(outcome)
			m.done(held[i].call, outcome)
			if random.IntN(20) > 0 { // or else end it again later
				held = slices.Delete(held, i, i+1)
			}
		case op == 99:
			failureRate = random.Float64()
			require.NoError(t, r.Update(m.cfg))
		default:
			time.Sleep(tick)
			m.tick(tick)
			slept = true
		}
		require.Equal(t, m.state, r.State(), "step %d; %+v", step, m.cfg)
		// Stats brings the window up to date, so asking always would hide a lapse in that.
		if m.state == breaker.Closed && step%10 == 0 {
			s := r.Stats()
			failed, slow := count(m.window())
			require.Equal(t, [3]int{len(m.window()), failed, slow}, [3]int{s.WindowCalls, s.WindowFailures, s.WindowSlow},
				"step %d; %+v", step, m.cfg)
		}
	}
	require.EqualValues(t, m.opened, r.Stats().Opened)
}
