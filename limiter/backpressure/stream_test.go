package backpressure_test

import (
	"context"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/limiter/backpressure"
)

// aheadAfter consumes n values, taking pause over each, and returns how many
// more the source was asked for and has produced.
func aheadAfter(t *testing.T, n, size int, pause time.Duration) (asked, produced int) {
	source := new(counter)
	for v, err := range source.stream(t.Context()).WithSize(func(int) int { return size }).All() {
		require.NoError(t, err)
		time.Sleep(pause)
		if v == n {
			synctest.Wait()
			return int(source.requested.Load()) - n, int(source.reads.Load()) - n
		}
	}
	return 0, 0
}

func TestPrefetch(t *testing.T) {
	t.Run("starts small", bubble(func(t *testing.T) {
		asked, produced := aheadAfter(t, 1, 10, 0)
		assert.Equal(t, 16, asked)
		assert.Equal(t, 16, produced)
	}))
	t.Run("grows with a fast consumer, by no more than it has consumed", bubble(func(t *testing.T) {
		asked, _ := aheadAfter(t, 5000, 10, 0)
		assert.Greater(t, asked, 2000)
		assert.LessOrEqual(t, asked, 5000+16)
	}))
	t.Run("stays small with a slow consumer", bubble(func(t *testing.T) {
		asked, _ := aheadAfter(t, 5000, 10, 100*time.Millisecond)
		assert.LessOrEqual(t, asked, 16)
	}))
	t.Run("is capped in bytes", bubble(func(t *testing.T) {
		_, produced := aheadAfter(t, 5000, 4<<20, 0)
		assert.LessOrEqual(t, produced, 4)
	}))
	t.Run("shrinks when the consumer slows down", bubble(func(t *testing.T) {
		source := new(counter)
		for v, err := range source.stream(t.Context()).All() {
			require.NoError(t, err)
			if v > 1000 {
				time.Sleep(time.Second)
			}
			if v == 5000 {
				break
			}
		}
		assert.LessOrEqual(t, source.requested.Load(), int64(5000+16))
	}))
}

func TestLeavingTheLoopCancels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := new(counter)
		for _, err := range source.stream(t.Context()).All() {
			require.NoError(t, err)
			break
		}
		assert.EqualValues(t, 1, source.cancels.Load())
	})
}

func TestAnErrorThatWrapsEOFIsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cut := fmt.Errorf("reading: %w", io.EOF)
		_, err := drain((&counter{last: 1, end: cut}).stream(t.Context()))
		assert.Equal(t, cut, err)
	})
}

func TestTheEndOfTheContextFreesAnAbandonedStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(context.WithoutCancel(t.Context()))
		source := new(counter)
		s := source.stream(ctx).Buffer(backpressure.Config{Messages: 2})
		synctest.Wait()
		cancel(errSource)
		got, err := drain(s)
		assert.Equal(t, upTo(2), got)
		assert.Equal(t, errSource, err)
		assert.EqualValues(t, 1, source.cancels.Load())
	})
}

func TestGenerateWorksOnlyOnDemand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		made := 0
		s := backpressure.Generate(t.Context(), func(_ context.Context, emit func(int) error) error {
			for {
				made++
				if err := emit(made); err != nil {
					return err
				}
			}
		})
		defer s.Cancel()
		for want := range 3 {
			synctest.Wait()
			assert.Equal(t, want, made)
			_, err := s.Next()
			require.NoError(t, err)
		}
	})
}

func TestAProducersPanicReachesTheConsumer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := backpressure.Generate(t.Context(), func(context.Context, func(int) error) error { panic("boom") })
		defer func() { assert.Contains(t, fmt.Sprint(recover()), "boom") }()
		_, _ = s.Conflate().Next()
	})
}

func TestBadConfigNamesEveryField(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := backpressure.Config{Messages: -1, Bytes: -2, Overflow: 9, StallTimeout: -time.Second}
		const want = "Messages is -1, want 0 or more; Bytes is -2, want 0 or more; " +
			"Overflow is 9, want one of block, fail, drop-oldest, drop-newest; StallTimeout is -1s, want 0 or more"
		assert.EqualError(t, cfg.Validate(), want)

		source := new(counter)
		_, err := drain(source.stream(t.Context()).Buffer(cfg))
		assert.ErrorContains(t, err, want)
		assert.Zero(t, source.reads.Load())
		_, err = drain(new(backpressure.Broadcast[int]).Buffer(t.Context(), cfg))
		assert.ErrorContains(t, err, want)
		_, err = drain(of(t.Context(), 1).Buffer(backpressure.Config{Bytes: 10}))
		assert.ErrorContains(t, err, "Bytes is 10, want 0 unless the stream knows the sizes")
	})
}
