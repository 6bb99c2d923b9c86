package backpressure_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/limiter/backpressure"
)

func TestBufferOverflow(t *testing.T) {
	bounds := map[string]backpressure.Config{"messages": {Messages: 3}, "bytes": {Bytes: 35}}
	for bound, cfg := range bounds {
		for _, c := range []struct {
			overflow backpressure.Overflow
			want     []int
			dropped  uint64
			err      error
		}{
			{backpressure.Block, upTo(10), 0, errSource},
			{backpressure.Fail, upTo(3), 1, backpressure.ErrOverflow},
			{backpressure.DropOldest, []int{8, 9, 10}, 7, errSource},
			{backpressure.DropNewest, []int{1, 2, 10}, 7, errSource},
		} {
			t.Run(bound+"/"+c.overflow.String(), bubble(func(t *testing.T) {
				cfg.Overflow = c.overflow
				source := &counter{last: 10, end: errSource}
				s := source.stream(t.Context()).WithSize(func(int) int { return 10 }).Buffer(cfg)
				synctest.Wait()
				assert.Equal(t, 3, s.Stats().Backlog)
				assert.Equal(t, 30, s.Stats().BacklogBytes)
				assert.Equal(t, c.overflow == backpressure.Fail, source.cancels.Load() == 1, "only Fail stops the producer")

				got, err := drain(s)
				assert.Equal(t, c.want, got)
				assert.ErrorIs(t, err, c.err)
				assert.Equal(t, c.dropped, s.Stats().Dropped)
			}))
		}
	}
}

func TestABlockingBufferAsksOnlyForItsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &counter{last: 500}
		s := source.stream(t.Context()).Buffer(backpressure.Config{Messages: 20})
		for v, err := range s.All() {
			require.NoError(t, err)
			synctest.Wait()
			require.LessOrEqual(t, int(source.requested.Load()), v+20)
		}
	})
}

func TestAValueLargerThanTheBufferPassesAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got, err := drain(of(t.Context(), 1, 100, 2).WithSize(func(v int) int { return v }).Buffer(backpressure.Config{Bytes: 10}))
		require.NoError(t, err)
		assert.Equal(t, []int{1, 100, 2}, got)
	})
}

func initial(s string) string { return s[:1] }

func TestConflateByKeepsTheLatestOfEachKeyInLine(t *testing.T) {
	for overflow, want := range map[backpressure.Overflow][]string{
		backpressure.Block:      {"a2", "b2", "c1"},
		backpressure.Fail:       {"a2", "b2"},
		backpressure.DropOldest: {"b2", "c1"},
		backpressure.DropNewest: {"a2", "c1"},
	} {
		t.Run(overflow.String(), bubble(func(t *testing.T) {
			s := of(t.Context(), "a1", "b1", "b2", "a2", "c1").ConflateBy(initial, backpressure.Config{Messages: 2, Overflow: overflow})
			got, err := drain(s)
			assert.Equal(t, want, got)
			assert.Equal(t, overflow == backpressure.Fail, err != nil)
			assert.EqualValues(t, 5-len(want), s.Stats().Dropped)
		}))
	}
}

// Whatever the bounds, sizes and timing: the bounds hold, each key's values stay
// in order, the last value and the error arrive, and the rest is counted.
func TestEveryValueIsDeliveredOrCounted(t *testing.T) {
	for seed := range uint64(300) {
		synctest.Test(t, func(t *testing.T) {
			random, pace := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
			const last = 200
			cfg := backpressure.Config{
				Messages: 1 + random.IntN(8), Bytes: 10 + random.IntN(40),
				Overflow: []backpressure.Overflow{backpressure.Block, backpressure.DropOldest, backpressure.DropNewest}[seed%3],
			}
			keys := []int{last + 1, 1, 3, 12}[random.IntN(4)]
			s := backpressure.Generate(t.Context(), func(_ context.Context, emit func(int) error) error {
				for _, v := range upTo(last) {
					time.Sleep(time.Duration(pace.IntN(3)))
					if err := emit(v); err != nil {
						return err
					}
				}
				return errSource
			}).WithSize(func(v int) int { return v * 7 % 11 }).ConflateBy(func(v int) string { return strconv.Itoa(v % keys) }, cfg)

			var got []int
			latest := map[int]int{}
			v, err := s.Next()
			for ; err == nil; v, err = s.Next() {
				require.Greater(t, v, latest[v%keys], "seed %d", seed)
				got, latest[v%keys] = append(got, v), v
				time.Sleep(time.Duration(random.IntN(10)))
				require.LessOrEqual(t, s.Stats().Backlog, cfg.Messages, "seed %d", seed)
				require.LessOrEqual(t, s.Stats().BacklogBytes, cfg.Bytes, "seed %d", seed)
			}
			require.Equal(t, errSource, err, "seed %d", seed)
			require.True(t, slices.Contains(got, last), "seed %d", seed)
			require.Equal(t, last, len(got)+int(s.Stats().Dropped), "seed %d", seed)
		})
	}
}

// ticking returns a stream of 1 to last, one each period, that ends with end.
func ticking(ctx context.Context, last int, period time.Duration, end error) *backpressure.Stream[int] {
	return backpressure.Generate(ctx, func(ctx context.Context, emit func(int) error) error {
		for _, v := range upTo(last) {
			if err := emit(v); err != nil {
				return err
			}
			select {
			case <-time.After(period):
			case <-ctx.Done():
			}
		}
		return end
	})
}

func TestConflateHandsOverTheLatest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := ticking(t.Context(), 25, 10*time.Millisecond, nil).Conflate()
		var got []int
		for v, err := range s.All() {
			require.NoError(t, err)
			got = append(got, v)
			time.Sleep(101 * time.Millisecond)
		}
		assert.Equal(t, []int{1, 11, 21, 25}, got)
		assert.EqualValues(t, 21, s.Stats().Dropped)
	})
}

func TestCollectLatest(t *testing.T) {
	for name, end := range map[string]error{"clean end": nil, "failure": errSource} {
		t.Run("finishes only the last value before a "+name, bubble(func(t *testing.T) {
			var started, finished []int
			s := ticking(t.Context(), 4, time.Second, end)
			err := s.CollectLatest(func(ctx context.Context, v int) error {
				started = append(started, v)
				select {
				case <-time.After(time.Minute):
					finished = append(finished, v)
				case <-ctx.Done():
				}
				return ctx.Err()
			})
			assert.Equal(t, end, err)
			assert.Equal(t, upTo(4), started)
			assert.Equal(t, []int{4}, finished)
			assert.EqualValues(t, 3, s.Stats().Dropped)
		}))
	}
	t.Run("stops at the error of work that was not cancelled", bubble(func(t *testing.T) {
		s := ticking(t.Context(), 4, time.Second, nil)
		assert.Equal(t, errSource, s.CollectLatest(func(context.Context, int) error { return errSource }))
	}))
	t.Run("cancels the work with the stream", bubble(func(t *testing.T) {
		s := ticking(t.Context(), 2, time.Hour, nil)
		time.AfterFunc(time.Second, s.Cancel)
		err := s.CollectLatest(func(ctx context.Context, _ int) error { <-ctx.Done(); return nil })
		assert.Equal(t, context.Canceled, err)
	}))
}

func TestStallTimeout(t *testing.T) {
	cfg := backpressure.Config{Messages: 5, StallTimeout: time.Minute}
	t.Run("ends the stream and frees the buffer", bubble(func(t *testing.T) {
		source := new(counter)
		s := source.stream(t.Context()).Buffer(cfg)
		time.Sleep(time.Minute - 1)
		assert.Equal(t, backpressure.Stats{Backlog: 5}, s.Stats())
		time.Sleep(2 * time.Nanosecond)
		assert.Equal(t, backpressure.Stats{Dropped: 5, Stalled: true}, s.Stats())
		assert.EqualValues(t, 1, source.cancels.Load())
		_, err := s.Next()
		assert.ErrorIs(t, err, backpressure.ErrStalled)
	}))
	t.Run("is not put off by dropping", bubble(func(t *testing.T) {
		s := ticking(t.Context(), 1000, time.Second, nil).
			Buffer(backpressure.Config{Messages: 1, Overflow: backpressure.DropOldest, StallTimeout: time.Minute})
		time.Sleep(time.Minute + 1)
		assert.True(t, s.Stats().Stalled)
	}))
	for name, period := range map[string]time.Duration{"a slow consumer": 0, "an idle producer": time.Hour} {
		t.Run("spares "+name, bubble(func(t *testing.T) {
			for _, err := range ticking(t.Context(), 20, period, nil).Buffer(cfg).All() {
				require.NoError(t, err)
				time.Sleep(59 * time.Second)
			}
		}))
	}
}

func TestBroadcast(t *testing.T) {
	t.Run("a stalled subscriber delays nobody", bubble(func(t *testing.T) {
		var b backpressure.Broadcast[int]
		stalled, latest := b.Buffer(t.Context(), backpressure.Config{Messages: 3}), b.Conflate(t.Context())
		live := consume(b.Buffer(t.Context(), backpressure.Config{Messages: 1}))
		for _, v := range upTo(100) {
			b.Publish(v)
			synctest.Wait()
		}
		b.Close(errSource)
		synctest.Wait()
		assert.Equal(t, &consumer{got: upTo(100), err: errSource, ended: true}, live)

		got, err := drain(stalled)
		assert.Equal(t, upTo(3), got)
		assert.ErrorIs(t, err, backpressure.ErrOverflow)
		got, err = drain(latest)
		assert.Equal(t, []int{100}, got)
		assert.Equal(t, errSource, err)
	}))
	t.Run("a subscriber that leaves costs nothing more", bubble(func(t *testing.T) {
		sized := 0
		b := backpressure.Broadcast[int]{Size: func(int) int { sized++; return 1 }}
		ctx, cancel := context.WithCancel(t.Context())
		left := consume(b.Conflate(ctx))
		b.Conflate(t.Context()).Cancel()
		cancel()
		synctest.Wait()
		b.Publish(1)
		assert.Zero(t, sized)
		assert.Equal(t, context.Canceled, left.err)
	}))
	t.Run("a late subscriber gets the first Close", bubble(func(t *testing.T) {
		var b backpressure.Broadcast[string]
		b.Close(nil)
		b.Close(errSource)
		s := b.ConflateBy(t.Context(), initial, backpressure.Config{})
		b.Publish("a1")
		got, err := drain(s)
		require.NoError(t, err)
		assert.Empty(t, got)
	}))
}

func TestAnOverflowStopsOnlyWhatFeedsItsBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &counter{}
		sub := source.stream(t.Context()).
			Buffer(backpressure.Config{Messages: 2}).
			Buffer(backpressure.Config{Messages: 10, Overflow: backpressure.Fail}).
			Subscribe()
		synctest.Wait()
		assert.EqualValues(t, 1, source.cancels.Load())
		assert.Equal(t, 10, sub.Stats().Backlog)

		sub.Request(100)
		got, err := drain(sub.Stream)
		assert.Equal(t, upTo(10), got)
		assert.ErrorIs(t, err, backpressure.ErrOverflow)
	})
}

func TestSubscribingToACancelledStreamLeavesNothingRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(counter).stream(context.Background())
		s.Cancel()
		_, err := s.Subscribe().Next()
		assert.ErrorIs(t, err, context.Canceled)
	})
}
