// Package workload holds the handlers that the labs put under load, and the
// gRPC service that runs them.
package workload

import (
	"fmt"
	"time"
)

// A Workload is what a server does for its calls.
type Workload struct {
	Name  string
	About string
	// Concurrency is how many calls at once it takes to reach capacity. It
	// sizes the closed loop that measures capacity, and tuned peers are told it.
	Concurrency int
	Methods     []Method
}

// A Method is one method of a workload's service.
type Method struct {
	// Weight is its share of the calls, relative to the other methods.
	Weight int
	Work   Work
}

// All returns the workloads of the overload lab, each with pools of its own.
func All() []Workload {
	const us, ms = time.Microsecond, time.Millisecond
	return []Workload{
		{"cpu", "1.7 ms of processor work", 1, only(Compute(1700 * us))},
		{"cpu-tiny", "0.35 ms of processor work", 1, only(Compute(350 * us))},
		{"cpu-io", "0.8 ms of work, a 10 ms wait, 0.8 ms of work", 8, only(Steps(Compute(800*us), Wait(10*ms), Compute(800*us)))},
		{"pool", "10 ms in a pool of 10", 10, only(Pool(10, Wait(10*ms)))},
		{"pool-tail", "log-normal time (mean 10 ms, sigma 0.8) in a pool of 16", 16, only(Pool(16, WaitLogNormal(10*ms, 0.8)))},
		{"pool-wide", "50 ms in a pool of 200", 200, only(Pool(200, Wait(50*ms)))},
	}
}

// Empty returns a workload whose handler does nothing.
func Empty() Workload {
	return Workload{"empty", "a handler that returns at once", 32, only(Steps())}
}

// Named returns the workload of that name, from [All] or [Empty].
func Named(name string) (Workload, error) {
	for _, w := range append(All(), Empty()) {
		if w.Name == name {
			return w, nil
		}
	}
	return Workload{}, fmt.Errorf("no workload is named %q", name)
}

func only(work Work) []Method { return []Method{{Weight: 1, Work: work}} }
