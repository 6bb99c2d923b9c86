package scale

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spillway/spillway/limiter"
)

func queueSeries() Series {
	return Series{"Queue", "Places in the queue", []int{50, 500, 5000, 50_000}, []Job{
		{"Fill and serve, one tenant", "call", burst(1, 0)},
		{"Fill and serve, 10 tenants", "call", burst(10, 0)},
		{"Fill and serve, a tenant for each call", "call", burst(0, 0)},
		{"Twice what fits, one tenant", "call", burst(1, 1)},
		{"Twice what fits, a tenant for each call", "call", burst(0, 1)},
	}}
}

type tenant string

func (t tenant) Tenant() string { return string(t) }
func (tenant) Size() int        { return 64 }

// burst fills the n places in the queue of a route whose only slot is taken,
// sends excess times as many calls more, and then lets the queue drain. Zero
// tenants means one for each call.
func burst(tenants, excess int) Start {
	return func(tb testing.TB, n int) (func(), float64) {
		calls := n * (1 + excess)
		names := numbered("tenant%d", calls)
		if tenants > 0 {
			names = names[:tenants]
		}
		return func() {
			shedder, err := limiter.NewShedder(limiter.ShedderConfig{Queue: 2 * n, MaxWait: time.Hour}) // a route gets half
			must(tb, err)
			route, err := shedder.NewRoute(limiter.RouteConfig{Limit: 1})
			must(tb, err)
			// A call that has not waited for the processor goes straight to the route's queue.
			held, err := route.Acquire(tb.Context(), limiter.Call{Waited: 1})
			must(tb, err)
			var (
				callers sync.WaitGroup
				refused atomic.Int64
			)
			for i := range calls {
				callers.Go(func() {
					permit, err := route.Acquire(tb.Context(), limiter.Call{Waited: 1, Request: tenant(names[i%len(names)])})
					if errors.Is(err, limiter.ErrShed) {
						refused.Add(1)
						return
					}
					permit.Done(limiter.Ignored)
				})
			}
			for int(refused.Load())+shedder.Stats().Waiting < calls {
				runtime.Gosched()
			}
			early := refused.Load()
			held.Done(limiter.Ignored)
			callers.Wait()
			if excess > 0 && early == 0 {
				tb.Fatalf("%d of %d calls were refused by a queue of %d", early, calls, n)
			}
		}, float64(calls)
	}
}
