package rule

import (
	"cmp"
	"math"
	"sync"
)

// A Group is the routes of one server. Since they may share a bottleneck, all
// those under a limit cut it together for a probe: one that cut alone would see
// the queue of the others, and take it for its baseline. The zero Group is ready,
// and is safe for concurrent use.
type Group struct {
	mu sync.Mutex
	news
}

// news is the state of the routes in trouble: those that are limited, slower than
// their baseline, or yet to settle on one.
type news struct {
	load, limited  byClass // their calls in flight, and how many of those are under a limit
	rivals, shares byClass // how many have more calls than they can serve, and the sum of the shares that they do
	work           float64 // the calls that they have ended, each weighed by its baseline
	leaders        float64 // how many of them ask for a probe

	probeUntil, restUntil float64
	probeLatency          float64 // the baseline of the last to ask; a far quicker route has no queue that it would notice
	acquittedAt           float64 // when one of them last proved to be only slower
	deepenedAt            float64 // when one of them last cut again because a queue was left
}

type byClass [8]float64

func (c *byClass) all() float64            { return sum(c[:]) }
func (c *byClass) below(class int) float64 { return sum(c[:class]) }
func (c *byClass) above(class int) float64 { return sum(c[class+1:]) }

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

// A report is a route's part of the news.
type report struct {
	troubled                      bool
	class                         int
	load, limited, share, leading float64
}

func (n *news) add(p report, sign float64) {
	n.load[p.class] += sign * p.load
	n.limited[p.class] += sign * p.limited
	n.rivals[p.class] += sign * math.Ceil(p.share)
	n.shares[p.class] += sign * p.share
	n.leaders += sign * p.leading
}

// A membership is a route's dealings with its group.
type membership struct {
	group      *Group
	advisory   bool
	reported   report
	unreported float64 // calls ended
	unit       float64 // the work that each counts for: the baseline as the trouble began
	others     news    // less this route, as of the last exchange, which hands back any later restUntil or acquittedAt
}

// Advise says whether the limit is only advice, which the calls do not obey. Such
// a route cannot take part in the probes of its group.
func (r *Rule) Advise(advisory bool) { r.advisory = advisory }

// exchange brings the group and the route up to date with each other. A healthy
// route stays out of it, and so takes no lock that others do.
func (r *Rule) exchange() {
	was, ended, troubled := r.reported, r.unreported, r.troubled()
	if r.unreported = 0; !troubled && !was.troubled {
		r.unit = r.base.latency
		return
	}
	r.reported, r.unit = r.report(), cmp.Or(r.unit, r.base.latency)

	g := r.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if r.reported.leading > 0 {
		// The leaders keep putting off the end, so that a probe ends by itself if their calls stop.
		g.probeUntil, g.probeLatency = max(g.probeUntil, r.now+min(2*r.turnover()+0.01, 1)), r.base.latency
		if r.deeper {
			g.deepenedAt = max(g.deepenedAt, r.probeStart)
		}
	}
	g.add(was, -1)
	g.add(r.reported, 1)
	g.work += ended * r.unit
	g.restUntil, g.acquittedAt = max(g.restUntil, r.others.restUntil), max(g.acquittedAt, r.others.acquittedAt)
	if was.troubled {
		r.window.groupWork += g.work - r.others.work
	}
	r.others = news{}
	if troubled {
		r.others = g.news
		r.others.add(r.reported, -1)
	}
}

func (r *Rule) troubled() bool {
	if r.advisory || r.state == stuck {
		return false
	}
	return r.state != free || r.episode.all.count > 0 || !r.base.settled && r.base.weight > 0 && r.inFlight > 0
}

func (r *Rule) report() report {
	if !r.troubled() {
		return report{}
	}
	p := report{troubled: true, class: r.lowestClass(), load: r.inFlight}
	if r.state == free { // calls that never end, such as long polls, stand in no queue
		p.load = min(p.load, math.Ceil(2*r.last.sum/max(r.last.length, 1e-6)))
	} else {
		p.limited, p.share = p.load, r.share
	}
	if r.leading {
		p.leading = 1
	}
	return p
}

func (r *Rule) groupProbing() bool { return r.others.leaders > 0 && r.now < r.others.probeUntil }

// shared reports whether another route is in trouble too.
func (r *Rule) shared() bool { return r.others.load.all() > 0 }

func (r *Rule) groupLoad() float64 { return r.others.load.all() + r.reported.load }

// outranks reports whether a lower class is limited on another route.
func (r *Rule) outranks() bool { return r.others.limited.below(r.lowestClass()) > 0 }

// weighShare moves the route's favour. While it serves less of its calls than the
// others of its class, it tolerates an ever longer queue and they a shorter one,
// which at a shared bottleneck evens out the shares.
func (r *Rule) weighShare() {
	r.share = 0
	if !r.usualLoad() {
		r.share = r.servedShare()
	}
	class := r.lowestClass()
	if rivals := r.others.rivals[class]; rivals > 0 && r.share > 0 {
		r.favour = min(max(math.Pow(r.favour, 0.95)*r.others.shares[class]/rivals/r.share, leastFavour), mostFavour)
	} else {
		r.favour = math.Sqrt(r.favour)
	}
}
