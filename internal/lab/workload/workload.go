// Package workload holds the handlers that the labs put under load, and the
// gRPC service that runs them.
package workload

import (
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"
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
	query, sql := Pool(20, Wait(6*ms)), Pool(10, WaitLogNormal(6*ms, 0.6))
	return []Workload{
		{"cpu", "1.7 ms of processor work", 1, only(Compute(1700 * us))},
		{"cpu-tiny", "0.35 ms of processor work", 1, only(Compute(350 * us))},
		{"cpu-io", "0.8 ms of work, a 10 ms wait, 0.8 ms of work", 8, only(Steps(Compute(800*us), Wait(10*ms), Compute(800*us)))},
		{"pool", "10 ms in a pool of 10", 10, only(Pool(10, Wait(10*ms)))},
		{"pool-tail", "log-normal time (mean 10 ms, sigma 0.8) in a pool of 16", 16, only(Pool(16, WaitLogNormal(10*ms, 0.8)))},
		{"pool-wide", "50 ms in a pool of 200", 200, only(Pool(200, Wait(50*ms)))},
		{"io-cpu", "a 10 ms wait, then 1.6 ms of work", 8, only(Steps(Wait(10*ms), Compute(1600*us)))},
		{"shared-pool", "three methods of 8, 16 and 32 ms, called 3:2:1, in one pool of 24", 24, sharing(24,
			Method{3, Wait(8 * ms)}, Method{2, Wait(16 * ms)}, Method{1, Wait(32 * ms)},
		)},
		{"cpu-mix", "two methods, nine calls of 0.6 ms of work to one of 6 ms", 1, []Method{
			{9, Compute(600 * us)}, {1, Compute(6 * ms)},
		}},
		{"two-pools", "4 ms in a pool of 32, then log-normal time (mean 15 ms, sigma 0.5) in a pool of 12", 16, only(Steps(
			Pool(32, Wait(4*ms)), Pool(12, WaitLogNormal(15*ms, 0.5)),
		))},
		{"three-queries", "0.2 ms of work, then three turns of 6 ms in one pool of 20", 20, only(Steps(
			Compute(200*us), query, query, query,
		))},
		{"five-methods", "five methods of log-normal time (means 4 to 40 ms, sigma 0.4), called 8:4:2:1:1, in one pool of 16", 16, sharing(16,
			Method{8, WaitLogNormal(4*ms, 0.4)}, Method{4, WaitLogNormal(8*ms, 0.4)}, Method{2, WaitLogNormal(15*ms, 0.4)},
			Method{1, WaitLogNormal(25*ms, 0.4)}, Method{1, WaitLogNormal(40*ms, 0.4)},
		)},
		{"reads-reports", "three methods of log-normal time (means 3, 12 and 45 ms, sigma 0.5), called 12:5:1, in one pool of 10", 10, sharing(10,
			Method{12, WaitLogNormal(3*ms, 0.5)}, Method{5, WaitLogNormal(12*ms, 0.5)}, Method{1, WaitLogNormal(45*ms, 0.5)},
		)},

		// The shedder was not tuned on these. To tune on one is to need a new one.
		{"query-render", "held out: 0.3 ms of work, log-normal time (mean 8 ms, sigma 0.5) in a pool of 32, 0.9 ms of work", 10, only(Steps(
			Compute(300*us), Pool(32, WaitLogNormal(8*ms, 0.5)), Compute(900*us),
		))},
		{"lock", "held out: a 15 ms wait, then 2 ms under one lock", 8, only(Steps(Wait(15*ms), Pool(1, Wait(2*ms))))},
		{"checkout", "held out: three methods, called 6:2:1, that make log-normal queries (mean 6 ms, sigma 0.6) in one pool of 10: " +
			"one after 0.1 ms of work, one after a 20 ms wait, and three with 0.2 ms of work and a 10 ms wait between", 14, []Method{
			{6, Steps(Compute(100*us), sql)}, {2, Steps(Wait(20*ms), sql)}, {1, Steps(sql, Compute(200*us), sql, Wait(10*ms), sql)},
		}},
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

// sharing puts the methods' work in one pool.
func sharing(slots int64, methods ...Method) []Method {
	pool := semaphore.NewWeighted(slots)
	for i, m := range methods {
		methods[i].Work = inPool(pool, m.Work)
	}
	return methods
}

func only(work Work) []Method { return []Method{{Weight: 1, Work: work}} }
