package rule

import (
	"slices"
	"sync"
)

// A Group is the routes of one server. Since they may share a bottleneck, all
// those under a limit cut it together for a probe: one that cut alone would see
// the queue of the others, and take it for its baseline. The zero Group is ready,
// and is safe for concurrent use.
type Group struct {
	mu                          sync.Mutex
	probeUntil, restUntil       float64
	drainUntil                  float64
	limitedUntil, troubledUntil [8]float64 // by class
	worst                       [8]standing

	troubled    *Rule
	sharedUntil float64
	// unchecked is when a route was last slow without a settled limit.
	unchecked float64
}

// lately is how long, in seconds, the group remembers a route's trouble.
const lately = 1

func (g *Group) passed(until *float64, now float64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return now >= *until
}

func (g *Group) probing(now float64) bool { return !g.passed(&g.probeUntil, now) }
func (g *Group) rested(now float64) bool  { return g.passed(&g.restUntil, now) }

func (g *Group) draining(now float64) bool { return !g.passed(&g.drainUntil, now) }

// alone reports whether at most one route has been in trouble lately.
func (g *Group) alone(now float64) bool { return g.passed(&g.sharedUntil, now) }

// probe holds the cut until the given time. The route that probes keeps putting
// that off, so the cut ends by itself if its calls stop.
func (g *Group) probe(until float64) { g.extend(&g.probeUntil, until) }

// drain notes that a route's queue inside the bottleneck lasts until then.
func (g *Group) drain(until float64) { g.extend(&g.drainUntil, until) }

func (g *Group) extend(field *float64, until float64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	*field = max(*field, until)
}

func (g *Group) rest(now, length float64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.probeUntil, g.restUntil = now, now+length
}

// trouble notes that r is slow or limited.
func (g *Group) trouble(r *Rule, now float64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.troubled != r && slices.Max(g.troubledUntil[:]) > now {
		g.sharedUntil = now + lately
	}
	if r.state != limited && !r.favoured {
		g.unchecked = now
	}
	g.troubled, g.troubledUntil[r.lowestClass()] = r, now+lately
}

func (g *Group) troubledAbove(class int, now float64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(g.troubledUntil[class+1:], func(until float64) bool { return now < until })
}

func (g *Group) limitedBelow(class int, now float64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.ContainsFunc(g.limitedUntil[:class], func(until float64) bool { return now < until })
}

// limits notes that r holds calls back, and reports whether a lower class is held
// back too.
func (g *Group) limits(r *Rule, now float64) (lower bool) {
	g.trouble(r, now)
	g.extend(&g.limitedUntil[r.lowestClass()], now+lately)
	return g.limitedBelow(r.lowestClass(), now)
}

// A standing is the share of its calls that a route serves.
type standing struct {
	rule         *Rule
	share, until float64
}

// betterOff notes that r serves the given share of its calls, and reports whether
// another route of its class serves clearly less.
func (g *Group) betterOff(r *Rule, share, now float64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	worst := &g.worst[r.lowestClass()]
	if worst.rule == r || share < worst.share || now >= worst.until {
		*worst = standing{r, share, now + lately}
	}
	return share > 1.15*worst.share
}
