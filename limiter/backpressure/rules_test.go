package backpressure_test

import (
	"context"
	"io"
	"math"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/limiter/backpressure"
)

// These tests carry the numbers of the Reactive Streams rules. Rules about
// callbacks, null and several subscribers to one publisher have no counterpart.

func TestRule1_1_NeverMoreThanWasAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sub := new(counter).stream(t.Context()).Subscribe()
		defer sub.Cancel()
		c := consume(sub.Stream)
		assert.Empty(t, c.got)
		sub.Request(3)
		synctest.Wait()
		assert.Equal(t, upTo(3), c.got)
	})
}

func TestRule1_2_TheEndMayComeBeforeDemandIsMet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sub := (&counter{last: 2}).stream(t.Context()).Subscribe()
		sub.Request(10)
		got, err := drain(sub.Stream)
		require.NoError(t, err)
		assert.Equal(t, upTo(2), got)
	})
}

func TestRule1_3_SignalsComeInOrderAndOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &counter{last: 800}
		sub := source.stream(t.Context()).Subscribe()
		c := consume(sub.Stream)
		for range 800 {
			go sub.Request(1)
		}
		synctest.Wait()
		assert.Equal(t, upTo(800), c.got)
		assert.False(t, source.overlapped.Load())
	})
}

func TestRule1_4_AFailureIsSignalledAfterTheValuesBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sub := (&counter{last: 2, end: errSource}).stream(t.Context()).Subscribe()
		sub.Request(5)
		got, err := drain(sub.Stream)
		assert.Equal(t, upTo(2), got)
		assert.ErrorIs(t, err, errSource)
	})
}

func TestRule1_5_CompletionIsSignalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sub := of[int](t.Context()).Subscribe()
		sub.Request(1)
		_, err := sub.Next()
		assert.Equal(t, io.EOF, err)
	})
}

func TestRule1_6_TheEndReleasesTheSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &counter{last: 1}
		sub := source.stream(t.Context()).Subscribe()
		sub.Request(2)
		_, err := sub.Next()
		require.NoError(t, err)
		_, err = sub.Next()
		require.Equal(t, io.EOF, err)
		assert.EqualValues(t, 1, source.cancels.Load())
	})
}

func TestRule1_7_NothingFollowsTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &counter{last: 1, end: errSource}
		sub := source.stream(t.Context()).Subscribe()
		sub.Request(2)
		_, _ = sub.Next()
		for range 3 {
			_, err := sub.Next()
			assert.Equal(t, errSource, err)
			sub.Request(1)
			synctest.Wait()
		}
		assert.EqualValues(t, 2, source.reads.Load())
	})
}

func TestRule1_8_NothingIsHandedOverAfterCancel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sub := new(counter).stream(t.Context()).Subscribe()
		sub.Request(10)
		synctest.Wait()
		var got []int
		for v, err := range sub.All() {
			require.NoError(t, err)
			got = append(got, v)
			sub.Cancel()
		}
		assert.Equal(t, upTo(1), got)
	})
}

func TestRule2_1_NothingIsFetchedUntilAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := new(counter)
		sub := source.stream(t.Context()).Subscribe()
		defer sub.Cancel()
		synctest.Wait()
		assert.Zero(t, source.reads.Load())
		sub.Request(5)
		synctest.Wait()
		assert.EqualValues(t, 5, source.reads.Load())
		assert.EqualValues(t, 5, source.requested.Load())
	})
}

func TestRule2_9_CompletionNeedsNoDemand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sub := (&counter{last: 2}).stream(t.Context()).Subscribe()
		sub.Request(2)
		c := consume(sub.Stream)
		assert.Equal(t, &consumer{got: upTo(2), ended: true}, c)
	})
}

func TestRule2_10_AFailureNeedsNoDemand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		failing := backpressure.Generate(t.Context(), func(context.Context, func(int) error) error { return errSource })
		assert.Equal(t, errSource, consume(failing.Subscribe().Stream).err)
	})
}

func TestRule3_2_RequestMayBeCalledWhileHandlingAValue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sub := (&counter{last: 50}).stream(t.Context()).Subscribe()
		sub.Request(1)
		var got []int
		for v, err := range sub.All() {
			require.NoError(t, err)
			got = append(got, v)
			sub.Request(1)
		}
		assert.Equal(t, upTo(50), got)
	})
}

func TestRule3_3_RequestingForEachValueDoesNotGrowTheStack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sub := (&counter{last: 1000}).stream(t.Context()).Subscribe()
		sub.Request(1)
		depths := map[int]bool{}
		for _, err := range sub.All() {
			require.NoError(t, err)
			depths[runtime.Callers(0, make([]uintptr, 256))] = true
			sub.Request(1)
		}
		assert.Len(t, depths, 1)
	})
}

// slow returns a stream whose source takes an hour to notice anything.
func slow(ctx context.Context) *backpressure.Stream[int] {
	return backpressure.New(ctx, backpressure.Source[int]{Next: func(context.Context) (int, error) {
		time.Sleep(time.Hour)
		return 0, io.EOF
	}})
}

func TestRule3_4_RequestDoesNotWaitForTheProducer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Hour)
		sub, start := slow(t.Context()).Subscribe(), time.Now()
		sub.Request(1)
		synctest.Wait()
		sub.Request(1)
		assert.Zero(t, time.Since(start))
	})
}

func TestRule3_5_CancelIsPromptAndSafeFromAnyGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Hour)
		sub, start := slow(t.Context()).Subscribe(), time.Now()
		c := consume(sub.Stream)
		var all sync.WaitGroup
		for range 8 {
			all.Go(sub.Cancel)
		}
		all.Wait()
		synctest.Wait()
		assert.Equal(t, &consumer{ended: true}, c)
		assert.Zero(t, time.Since(start))
	})
}

func TestRule3_6_RequestAfterCancelDoesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := new(counter)
		sub := source.stream(t.Context()).Subscribe()
		sub.Cancel()
		sub.Request(5)
		sub.Request(-1)
		_, err := sub.Next()
		assert.Equal(t, context.Canceled, err)
		synctest.Wait()
		assert.Zero(t, source.reads.Load()+source.requested.Load())
	})
}

func TestRule3_7_ASecondCancelDoesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := new(counter)
		sub := source.stream(t.Context()).Subscribe()
		sub.Cancel()
		sub.Cancel()
		synctest.Wait()
		assert.EqualValues(t, 1, source.cancels.Load())
	})
}

func TestRule3_8_DemandAddsUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sub := new(counter).stream(t.Context()).Subscribe()
		defer sub.Cancel()
		sub.Request(2)
		sub.Request(3)
		assert.Equal(t, upTo(5), consume(sub.Stream).got)
	})
}

func TestRule3_9_AskingForLessThanOneIsAnError(t *testing.T) {
	for _, n := range []int{0, -1, math.MinInt} {
		synctest.Test(t, func(t *testing.T) {
			source := new(counter)
			sub := source.stream(t.Context()).Subscribe()
			sub.Request(n)
			_, err := drain(sub.Stream)
			assert.ErrorIs(t, err, backpressure.ErrBadRequest)
			assert.EqualValues(t, 1, source.cancels.Load())
		})
	}
}

func TestRule3_12_CancelStopsTheProducer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stopped error
		sub := backpressure.Generate(t.Context(), func(_ context.Context, emit func(int) error) error {
			for stopped == nil {
				stopped = emit(0)
			}
			return stopped
		}).Subscribe()
		sub.Request(3)
		synctest.Wait()
		sub.Cancel()
		synctest.Wait()
		assert.Equal(t, context.Canceled, stopped)
	})
}

func TestRule3_13_CancelLetsGoOfTheValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var value weak.Pointer[[1024]byte]
		sub := backpressure.New(t.Context(), backpressure.Source[*[1024]byte]{Next: func(context.Context) (*[1024]byte, error) {
			v := new([1024]byte)
			value = weak.Make(v)
			return v, nil
		}}).Subscribe()
		sub.Request(1)
		synctest.Wait()
		runtime.GC()
		require.NotNil(t, value.Value())
		sub.Cancel()
		synctest.Wait()
		runtime.GC()
		assert.Nil(t, value.Value())
		runtime.KeepAlive(sub)
	})
}

func TestRule3_17_DemandSaturates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sub := (&counter{last: 100}).stream(t.Context()).Subscribe()
		for range 4 {
			sub.Request(math.MaxInt)
		}
		got, err := drain(sub.Stream)
		require.NoError(t, err)
		assert.Equal(t, upTo(100), got)
	})
}
