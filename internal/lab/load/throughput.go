package load

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// Throughput keeps a number of callers busy and returns the calls a second that
// they complete over length, after warmUp. Any failed call is an error.
//
// Each caller times a whole number of its own calls, so the figure holds even
// when replies come in waves, as they do from a pool with a fixed service time.
func Throughput(ctx context.Context, callers int, warmUp, length time.Duration, call Call) (float64, error) {
	var serial, calls, spent atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for range callers {
		group.Go(func() error {
			for began := time.Since(start); began < warmUp+length; {
				if err := call(ctx, int(serial.Add(1))); err != nil {
					return err
				}
				ended := time.Since(start)
				if ended > warmUp && ended <= warmUp+length {
					calls.Add(1)
					spent.Add(int64(ended - began))
				}
				began = ended
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return 0, err
	}
	if calls.Load() == 0 {
		return 0, errors.New("no call ended in the time measured")
	}
	return float64(callers) * float64(calls.Load()) / time.Duration(spent.Load()).Seconds(), nil
}
