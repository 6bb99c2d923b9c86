package limiter

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/spillway/spillway/internal/request"
	"github.com/spillway/spillway/limiter/internal/queue"
)

// leastWait is how long even a call with no time to spare may wait. Most waits
// on a server that is not overloaded are shorter.
const leastWait = time.Millisecond

// A ticket is a call that has to wait, at one place or at several in turn.
type ticket struct {
	queue.Waiter
	timer  *time.Timer
	since  time.Duration
	giveUp time.Duration // when it can wait no longer
}

// newTicket calls into the user's code, so the caller holds no lock. wait and
// least are the forecast of the route's rule.
func (s *Shedder) newTicket(ctx context.Context, call Call, wait, least time.Duration) *ticket {
	t, ok := s.tickets.Get().(*ticket)
	if !ok {
		t = &ticket{Waiter: queue.Waiter{Verdict: make(chan queue.Verdict, 1)}, timer: time.NewTimer(0)}
	}
	t.Class, t.Rank = call.class(), call.Rank
	if t.Rank == 0 {
		t.Rank = uint8(request.NewRank())
	}
	if call.Request != nil {
		t.Tenant, t.Bytes = call.Request.Tenant(), call.Request.Size()
	}
	patience := cmp.Or(time.Duration(s.maxWait.Load()), max(defaultShedWait, wait))
	t.since = s.now()
	if deadline, ok := ctx.Deadline(); ok {
		// The caller's clock started earlier than ours, and the reply must travel.
		left := deadline.Sub(s.epoch) - t.since
		patience = min(patience, max(left-left/10-least, leastWait))
	}
	t.giveUp = t.since + patience
	return t
}

func (s *Shedder) recycle(t *ticket) {
	t.Waiter = queue.Waiter{Verdict: t.Verdict}
	s.tickets.Put(t)
}

func (c Call) class() int { return int(c.Priority.orNormal() - Low) }

// A waitingRoom is a queue with its lock.
type waitingRoom struct {
	shedder *Shedder
	mu      sync.Mutex
	queue   queue.Queue
}

func (r *waitingRoom) init(s *Shedder) { r.shedder, r.queue = s, queue.New(&s.budget) }

// await blocks until t, which was pushed, gets its verdict. A nil error is a
// grant, even if ctx has ended meanwhile.
func (r *waitingRoom) await(ctx context.Context, t *ticket) error {
	t.timer.Reset(t.giveUp - r.shedder.now())
	defer t.timer.Stop()
	select {
	case verdict := <-t.Verdict:
		return verdictError(verdict)
	case <-t.timer.C:
		r.mu.Lock()
		r.queue.Expire(&t.Waiter, r.shedder.now())
		r.mu.Unlock()
	case <-ctx.Done():
		r.mu.Lock()
		left := r.queue.Remove(&t.Waiter)
		r.mu.Unlock()
		if left {
			return ctx.Err()
		}
	}
	return verdictError(<-t.Verdict)
}

func verdictError(v queue.Verdict) error {
	return [...]error{queue.Granted: nil, queue.Refused: ErrShed, queue.OverShare: ErrTenantShed}[v]
}
