package queue

import (
	"time"

	"github.com/spillway/spillway/internal/request"
)

const (
	// overloadWait is how long a call waits in an overloaded class before the next to
	// arrive pushes it out. While none arrives it stays, since arrivals come in batches
	// when the processor is busy, and the server must not run dry between them.
	overloadWait = 3 * time.Millisecond
	// reserve is how many calls stay in an overloaded class however long they
	// have waited, so that a slow server always finds one when it is free. Up to
	// maxSpare more do if it does not.
	reserve, maxSpare = 4, 12
	// backlog is how many calls a tenant may send, without its calls ever being all
	// served, before it counts as asking for more than its turns give it.
	backlog = 12
	// sharedFor is how long a class counts as shared after a second tenant was seen.
	sharedFor = time.Second
)

// A line is the calls of one class.
type line struct {
	size  int
	trend trend
	// unjudged and spared hold every call by age. A spared call has outstayed
	// overloadWait, and stays because another tenant asks for more.
	unjudged, spared sorted[*Waiter]

	tenants     map[string]*tenant // only those with calls waiting, which bounds it
	turns       sorted[*tenant]
	backlogged  int // how many of them are
	lastTenant  string
	sharedUntil time.Duration
}

type tenant struct {
	name          string
	turn          uint64
	sent          int // calls since it last had none waiting
	byAge, byRank sorted[*Waiter]
}

func (l *line) add(w *Waiter, now time.Duration) {
	if l.size == 0 {
		l.trend.restart(now)
	}
	t := l.tenants[w.Tenant]
	if t == nil {
		t = &tenant{name: w.Tenant, turn: w.seq}
		l.tenants[t.name] = t
		l.turns.add(t.turn, t)
	}
	if t.name != l.lastTenant {
		if l.lastTenant != "" || l.size > 0 {
			l.sharedUntil = now + sharedFor
		}
		l.lastTenant = t.name
	}
	if t.sent++; t.sent == backlog {
		l.backlogged++
	}
	w.tenant = t
	t.byAge.add(w.seq, w)
	t.byRank.add(w.rankKey(), w)
	l.unjudged.add(w.seq, w)
	l.size++
	l.trend.arrived(now, l.size, now-l.oldest().since)
}

func (l *line) remove(w *Waiter) {
	t := w.tenant
	w.tenant = nil
	t.byAge.remove(w.seq)
	t.byRank.remove(w.rankKey())
	l.unjudged.remove(w.seq)
	l.spared.remove(w.seq)
	l.size--
	if len(t.byAge) == 0 {
		if t.sent >= backlog {
			l.backlogged--
		}
		delete(l.tenants, t.name)
		l.turns.remove(t.turn)
	}
}

func (l *line) oldest() *Waiter {
	if len(l.unjudged) > 0 {
		return l.unjudged.first()
	}
	return l.spared.first()
}

// next returns the call to serve, and sends its tenant to the back as turn.
func (l *line) next(now time.Duration, turn uint64) *Waiter {
	t := l.turns.first()
	l.turns.remove(t.turn)
	t.turn = turn
	l.turns.add(turn, t)
	switch oldest := t.byAge.first(); {
	case l.trend.overloaded(now):
		return t.byRank.last()
	case now-oldest.since > overloadWait && l.trend.rising(l.size):
		return t.byAge.last()
	default:
		return oldest
	}
}

// overdue returns a call that overload turns away, or nil.
func (l *line) overdue(now time.Duration) *Waiter {
	keep := reserve + l.trend.spare
	if now < l.sharedUntil {
		keep += reserve // or a tenant's backlog would keep running out by chance
	}
	for l.trend.overloaded(now) && len(l.unjudged) > keep {
		w := l.unjudged.first()
		if now-w.since <= overloadWait {
			break
		}
		if w.tenant.sent >= backlog || l.backlogged == 0 || len(l.spared) >= max(backlog, len(l.unjudged)) {
			// Refusing a request that is underway wastes the work done for it, so
			// one that has not begun goes in its place.
			if worst := w.tenant.byRank.first(); w.underway() && !worst.underway() {
				return worst
			}
			return w
		}
		l.unjudged.remove(w.seq)
		l.spared.add(w.seq, w)
	}
	return nil
}

func (w *Waiter) underway() bool { return request.Rank(w.Rank)&request.Underway != 0 }

func (l *line) overShare(t *tenant, now time.Duration) bool {
	return t.name != "" && now < l.sharedUntil && t.sent >= backlog
}
