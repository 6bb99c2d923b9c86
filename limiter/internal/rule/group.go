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
	load, limited    byClass // their calls in flight, and how many of those are under a limit
	rivals, shares   byClass // how many have more calls than they can serve, and the sum of the shares that they do
	surging, surges  byClass // how many have surged, and the sum of the factors
	uncut            float64 // how many of those have yet to bring their calls in flight down
	usual, surgeWork float64 // their usual calls in flight, and the calls that they have ended, each weighed by its baseline
	delays           delays  // of the calls that those have ended; until commonUntil, only under the common rule
	work             float64 // the calls that they have ended, each weighed by its baseline
	leaders          float64 // how many of them ask for a probe

	probeUntil, restUntil, commonUntil float64
	probeLatency                       float64 // the baseline of the last to ask; a far quicker route has no queue that it would notice
	acquittedAt                        float64 // when one of them last proved to be only slower
	deepenedAt                         float64 // when one of them last cut again because a queue was left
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
	troubled                                           bool
	class                                              int
	load, limited, share, surge, usual, uncut, leading float64
}

func (n *news) add(p report, sign float64) {
	n.load[p.class] += sign * p.load
	n.limited[p.class] += sign * p.limited
	n.rivals[p.class] += sign * math.Ceil(p.share)
	n.shares[p.class] += sign * p.share
	n.surging[p.class] += sign * min(p.surge, 1)
	n.surges[p.class] += sign * p.surge
	n.usual += sign * p.usual
	n.uncut += sign * p.uncut
	n.leaders += sign * p.leading
}

// A membership is a route's dealings with its group.
type membership struct {
	group       *Group
	advisory    bool
	barredUntil float64 // from the common rule
	reported    report
	unreported  delays  // calls ended
	unit        float64 // the work that each counts for: the baseline as the trouble began
	others      news    // less this route, as of the last exchange, which hands back any later restUntil or acquittedAt
}

// exchange brings the group and the route up to date with each other. A healthy
// route stays out of it, and so takes no lock that others do.
func (r *Rule) exchange() {
	ended, troubled := r.unreported, r.troubled()
	if r.unreported = (delays{}); troubled || r.reported.troubled {
		r.swapNews(troubled, ended)
	} else {
		r.unit = r.base.latency
	}
}

// swapNews is apart so that its large frame does not grow the stack of a healthy call.
func (r *Rule) swapNews(troubled bool, ended delays) {
	was := r.reported
	if !was.troubled || r.state == free && r.usualRate == 0 && r.base.rate > 0 {
		r.beginKinship()
	}
	if r.factor = 0; troubled && r.members == 0 {
		r.factor = r.surgeFactor()
	}
	r.reported, r.unit = r.report(troubled), cmp.Or(r.unit, r.base.latency)
	heard := r.others
	told := r.tell(was, ended)
	if !was.troubled {
		heard = told
	}
	r.window.groupWork += told.work - heard.work
	r.window.surgeWork += told.surgeWork - heard.surgeWork
	r.compare(ended, told.delays.minus(heard.delays))
}

// tell replaces the route's last report and adds the calls that it has ended. It
// returns the news, less the delays of those calls.
func (r *Rule) tell(was report, ended delays) (told news) {
	g := r.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if r.reported.leading > 0 {
		// The leaders keep putting off the end, so that a probe ends by itself if their calls stop, or hang.
		moving := min(r.now, max(r.progress, r.probeStart)+max(0.1, 2*r.base.due()))
		g.probeUntil, g.probeLatency = max(g.probeUntil, moving+min(2*r.turnover()+0.01, 1)), r.base.latency
		if r.deeper {
			g.deepenedAt = max(g.deepenedAt, r.probeStart)
		}
	}
	g.add(was, -1)
	g.add(r.reported, 1)
	g.restUntil, g.acquittedAt = max(g.restUntil, r.others.restUntil), max(g.acquittedAt, r.others.acquittedAt)
	if r.state == joined {
		g.commonUntil = r.now + 0.2
	} else if r.reported.load > 0 || was.load > 0 {
		g.work += ended.count * r.unit
	}
	if r.factor > 0 {
		g.surgeWork += ended.count * r.unit
	}
	told = g.news
	if r.factor > 0 && (r.state == joined || r.now > g.commonUntil) {
		g.delays = g.delays.plus(ended)
	}
	r.others = news{}
	if r.reported.troubled {
		r.others = g.news
		r.others.add(r.reported, -1)
	}
	return told
}

func (r *Rule) troubled() bool {
	if r.advisory || r.state == stuck {
		return false
	}
	return r.state != free || r.slowed() || r.swelling && r.inFlight > r.base.inFlight()+1 ||
		r.factor > 0 && r.now < r.others.commonUntil
}

// slowed reports whether a route with no limit is slower than its baseline, or yet to settle on one.
func (r *Rule) slowed() bool {
	return r.episode.all.count > 0 || !r.base.settled && r.base.weight > 0 && r.inFlight > 0
}

func (r *Rule) report(troubled bool) report {
	if !troubled {
		return report{}
	}
	p := report{troubled: true, class: r.lowestClass()}
	if r.inFlight > 0 || r.waiting > 0 { // or else this may be its last report
		p.share, p.surge = r.share, r.factor
	}
	if p.surge > 0 {
		p.usual = r.usualRate * r.unit
	}
	switch {
	case r.state == joined: // the common rule reports its calls
	case r.state != free:
		p.load, p.limited = r.inFlight, r.inFlight
	case r.slowed(): // calls that never end, such as long polls, stand in no queue
		p.load = min(r.inFlight, math.Ceil(2*r.last.sum/max(r.last.length, 1e-6)))
	}
	if p.surge > 0 && (r.state == free && r.swelling || r.state == paused && r.overruled == 0 || r.draining) {
		p.uncut = 1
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
