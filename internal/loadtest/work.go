package loadtest

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

// Work is the body of a simulated handler.
type Work func(context.Context) error

// Wait takes d. Like a query that has started, it cannot be cancelled.
func Wait(d time.Duration) Work {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

// LogNormal is [Wait] for a random time.
func LogNormal(seed uint64, mean time.Duration, sigma float64) Work {
	draw := drawer(seed, (*rand.Rand).NormFloat64)
	return func(ctx context.Context) error {
		return Wait(time.Duration(float64(mean) * math.Exp(sigma*draw()-sigma*sigma/2)))(ctx)
	}
}

// Either does a with the given chance, and else b.
func Either(seed uint64, chance float64, a, b Work) Work {
	draw := drawer(seed, (*rand.Rand).Float64)
	return func(ctx context.Context) error {
		if draw() < chance {
			return a(ctx)
		}
		return b(ctx)
	}
}

func drawer(seed uint64, draw func(*rand.Rand) float64) func() float64 {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, math.MaxUint64)) //nolint:gosec // It is a simulation.
	return func() float64 {
		mu.Lock()
		defer mu.Unlock()
		return draw(random)
	}
}

// After does before until d has passed from now, and then does after.
func After(d time.Duration, before, after Work) Work {
	change := time.Now().Add(d)
	return func(ctx context.Context) error {
		if time.Now().Before(change) {
			return before(ctx)
		}
		return after(ctx)
	}
}

// Hang lasts until the call ends.
func Hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// A Pool has a number of slots, given out in order of arrival.
type Pool chan struct{}

// Do runs work in a slot. The wait for it ends with the call.
func (p Pool) Do(work Work) Work {
	return func(ctx context.Context) error {
		select {
		case p <- struct{}{}:
			defer func() { <-p }()
			return work(ctx)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
