// Package load generates calls and sums up what became of them.
//
// [Plan.Run] is an open loop: calls leave at Poisson times whether or not
// earlier ones have been answered, and latency counts from the planned time,
// so a slow server cannot hide by slowing its client. [Throughput] is a closed
// loop, for measuring capacity.
package load

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A Call makes the nth call of a run. It is called concurrently.
type Call func(ctx context.Context, n int) error

// A Phase is a stretch of constant load.
type Phase struct {
	Rate   float64 // calls a second
	Length time.Duration
}

// A Plan is the load of one run. The same plan gives the same send times.
type Plan struct {
	Phases   []Phase
	Deadline time.Duration // of each call, from its planned time
	Seed     uint64
}

// Run makes the plan's calls, counting time from start, and returns when the
// last has ended. If ctx ends first, it returns the calls made until then.
func (p Plan) Run(ctx context.Context, start time.Time, call Call) Samples {
	samples := p.schedule()
	send := func(n int) {
		s := &samples[n]
		planned := start.Add(s.Planned)
		s.Lag = time.Since(planned)
		// Not a child of ctx: registering there would cost every call a lock.
		ctx, cancel := context.WithDeadline(context.Background(), planned.Add(p.Deadline))
		err := call(ctx, n)
		s.Latency = time.Since(planned)
		cancel()
		s.Outcome = classify(err, s.Latency > p.Deadline)
	}

	// Senders are reused, because growing a fresh stack is a large part of a call's cost.
	var senders sync.WaitGroup
	idle := make(chan int)
	sent := 0
	for ; sent < len(samples) && ctx.Err() == nil; sent++ {
		time.Sleep(time.Until(start.Add(samples[sent].Planned)))
		select {
		case idle <- sent:
		default:
			first := sent
			senders.Go(func() {
				send(first)
				for n := range idle {
					send(n)
				}
			})
		}
	}
	close(idle)
	senders.Wait()
	return samples[:sent]
}

func (p Plan) schedule() Samples {
	random := rand.New(rand.NewPCG(p.Seed, 0))
	var samples Samples
	var from time.Duration
	for _, phase := range p.Phases {
		for at := random.ExpFloat64() / phase.Rate; at < phase.Length.Seconds(); at += random.ExpFloat64() / phase.Rate {
			samples = append(samples, Sample{Planned: from + time.Duration(at*float64(time.Second))})
		}
		from += phase.Length
	}
	return samples
}

func classify(err error, late bool) Outcome {
	switch code := status.Code(err); {
	case late, code == codes.DeadlineExceeded:
		return TimedOut
	case code == codes.OK:
		return Served
	case code == codes.Unavailable, code == codes.ResourceExhausted:
		return Refused
	default:
		return Failed
	}
}
