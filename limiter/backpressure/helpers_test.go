package backpressure_test

import (
	"context"
	"errors"
	"io"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/spillway/spillway/limiter/backpressure"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errSource = errors.New("the source failed")

// bubble returns a test that runs in virtual time, and fails if it leaves a
// goroutine blocked.
func bubble(test func(*testing.T)) func(*testing.T) {
	return func(t *testing.T) { synctest.Test(t, test) }
}

// counter is a source of 1, 2, 3, ... that records what is done to it.
type counter struct {
	last int   // 0 means endless
	end  error // nil means io.EOF

	reads, requested, cancels, inside atomic.Int64
	overlapped                        atomic.Bool
}

func (c *counter) stream(ctx context.Context) *backpressure.Stream[int] {
	return backpressure.New(ctx, backpressure.Source[int]{
		Next: func(context.Context) (int, error) {
			if c.inside.Add(1) > 1 {
				c.overlapped.Store(true)
			}
			defer c.inside.Add(-1)
			switch n := int(c.reads.Add(1)); {
			case c.last == 0 || n <= c.last:
				return n, nil
			case c.end != nil:
				return 0, c.end
			}
			return 0, io.EOF
		},
		Request: func(n int) { c.requested.Add(int64(n)) },
		Cancel:  func() { c.cancels.Add(1) },
	})
}

// of returns a stream of the values.
func of[T any](ctx context.Context, values ...T) *backpressure.Stream[T] {
	return backpressure.Generate(ctx, func(_ context.Context, emit func(T) error) error {
		for _, v := range values {
			if err := emit(v); err != nil {
				return err
			}
		}
		return nil
	})
}

// drain lets the producer run as far as it can, and then reads to the end.
func drain[T any](s *backpressure.Stream[T]) (values []T, err error) {
	synctest.Wait()
	for v, err := range s.All() {
		if err != nil {
			return values, err
		}
		values = append(values, v)
	}
	return values, nil
}

// consumer reads a stream on its own goroutine. Look at it after synctest.Wait.
type consumer struct {
	got   []int
	err   error
	ended bool
}

func consume(s *backpressure.Stream[int]) *consumer {
	c := &consumer{}
	go func() {
		for v, err := range s.All() {
			if c.err = err; err == nil {
				c.got = append(c.got, v)
			}
		}
		c.ended = true
	}()
	synctest.Wait()
	return c
}

func upTo(n int) []int {
	values := make([]int, n)
	for i := range values {
		values[i] = i + 1
	}
	return values
}
