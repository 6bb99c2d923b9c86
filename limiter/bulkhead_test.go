package limiter_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/limiter"
)

func ExampleBulkhead() {
	bulkhead, err := limiter.NewBulkhead(limiter.BulkheadConfig{Limit: 1})
	if err != nil {
		panic(err)
	}
	permit, _ := bulkhead.Acquire(context.Background())
	_, err = bulkhead.Acquire(context.Background())
	fmt.Println(err)

	permit.Release()
	_, err = bulkhead.Acquire(context.Background())
	fmt.Println(err)
	// Output:
	// bulkhead is full
	// <nil>
}

// fullBulkhead returns a bulkhead with all its permits taken.
func fullBulkhead(t *testing.T, cfg limiter.BulkheadConfig) (*limiter.Bulkhead, []limiter.BulkheadPermit) {
	t.Helper()
	b, err := limiter.NewBulkhead(cfg)
	require.NoError(t, err)
	permits := make([]limiter.BulkheadPermit, b.Stats().Limit)
	for i := range permits {
		permits[i], err = b.Acquire(t.Context())
		require.NoError(t, err)
	}
	return b, permits
}

// queueUp starts a call that keeps its permit, and waits until it has one or is queued.
func queueUp(ctx context.Context, b *limiter.Bulkhead) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := b.Acquire(ctx)
		result <- err
	}()
	synctest.Wait()
	return result
}

func TestBulkheadRefusesAtItsLimit(t *testing.T) {
	b, permits := fullBulkhead(t, limiter.BulkheadConfig{})
	_, err := b.Acquire(t.Context())
	require.ErrorIs(t, err, limiter.ErrBulkheadFull)

	permits[0].Release()
	permits[0].Release()
	assert.Equal(t, limiter.BulkheadStats{Limit: 10_000, InFlight: 9_999, Peak: 10_000, Admitted: 10_000, Refused: 1}, b.Stats())
}

func TestBulkheadQueueIsBoundedAndInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, permits := fullBulkhead(t, limiter.BulkheadConfig{Limit: 1, Queue: 2})
		first, second := queueUp(t.Context(), b), queueUp(t.Context(), b)
		require.ErrorIs(t, <-queueUp(t.Context(), b), limiter.ErrBulkheadFull)

		time.Sleep(300 * time.Millisecond)
		permits[0].Release()
		require.NoError(t, <-first)
		require.ErrorIs(t, <-second, limiter.ErrBulkheadFull)
		assert.Equal(t, limiter.BulkheadStats{
			Limit: 1, Queue: 2, InFlight: 1, Peak: 1, Admitted: 2, Refused: 2, Queued: 2, Waited: 1300 * time.Millisecond,
		}, b.Stats())
	})
}

func TestBulkheadWaitEndsWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, _ := fullBulkhead(t, limiter.BulkheadConfig{Limit: 2, MaxWait: time.Hour})
		cancelled, cancel := context.WithCancel(t.Context())
		timed, stop := context.WithTimeout(t.Context(), time.Minute)
		defer stop()
		first, second := queueUp(cancelled, b), queueUp(timed, b)
		cancel()
		require.ErrorIs(t, <-first, context.Canceled)
		require.ErrorIs(t, <-second, context.DeadlineExceeded)
		assert.Zero(t, b.Stats().Waiting)
	})
}

func TestBulkheadGrantAtTheDeadlineNeitherRunsNorLeaks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 200 {
			b, permits := fullBulkhead(t, limiter.BulkheadConfig{Limit: 1, MaxWait: time.Hour})
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			time.AfterFunc(time.Second, permits[0].Release)
			require.ErrorIs(t, <-queueUp(ctx, b), context.DeadlineExceeded)
			cancel()
			synctest.Wait()
			require.Zero(t, b.Stats().InFlight)
		}
	})
}

func TestBulkheadKeepsItsCapacityWhenGrantsRaceTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit = 3
		b, err := limiter.NewBulkhead(limiter.BulkheadConfig{Limit: limit, Queue: 8, MaxWait: 2 * time.Millisecond})
		require.NoError(t, err)
		var running atomic.Int32
		var callers sync.WaitGroup
		for seed := range uint64(16) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				ticks := func() time.Duration { return time.Duration(1+random.IntN(3)) * time.Millisecond }
				for range 300 {
					ctx, cancel := context.WithTimeout(t.Context(), ticks())
					permit, err := b.Acquire(ctx)
					cancel()
					if err == nil {
						assert.LessOrEqual(t, running.Add(1), int32(limit))
						time.Sleep(ticks())
						running.Add(-1)
						permit.Release()
					}
					time.Sleep(ticks())
				}
			})
		}
		callers.Wait()
		stats := b.Stats()
		assert.Zero(t, stats.InFlight)
		assert.Zero(t, stats.Waiting)
		assert.Equal(t, limit, stats.Peak)
		assert.Positive(t, stats.Refused)
	})
}

// A permit may come free after a caller has found none and before it has joined
// the queue. No later release would then wake it.
func TestBulkheadLeavesNobodyWaitingForAFreePermit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, err := limiter.NewBulkhead(limiter.BulkheadConfig{Limit: 1, Queue: 2})
		require.NoError(t, err)
		for range 300 {
			var callers sync.WaitGroup
			for range 2 {
				callers.Go(func() {
					for range 1000 {
						permit, _ := b.Acquire(t.Context())
						permit.Release()
					}
				})
			}
			callers.Wait()
		}
		assert.Zero(t, b.Stats().Refused)
	})
}

func TestBulkheadUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, permits := fullBulkhead(t, limiter.BulkheadConfig{Limit: 2, Queue: 1})
		waiter := queueUp(t.Context(), b)
		require.NoError(t, b.Update(limiter.BulkheadConfig{Limit: 3}))
		require.NoError(t, <-waiter, "a higher limit admits the waiter")

		require.NoError(t, b.Update(limiter.BulkheadConfig{Limit: 2, Queue: limiter.NoQueue, MaxWait: time.Hour}))
		permits[0].Release()
		require.ErrorIs(t, <-queueUp(t.Context(), b), limiter.ErrBulkheadFull, "held permits drain first")
		permits[1].Release()
		require.NoError(t, <-queueUp(t.Context(), b))
	})
}

func TestBulkheadConfigNamesEveryBadField(t *testing.T) {
	_, err := limiter.NewBulkhead(limiter.BulkheadConfig{Limit: -1, Queue: -2, MaxWait: -time.Second})
	assert.EqualError(t, err,
		"Limit is -1, want 0 or more; Queue is -2, want 0 or more, or -1 for no queue; MaxWait is -1s, want 0 or more")
}
