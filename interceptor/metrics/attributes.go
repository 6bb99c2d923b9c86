package metrics

import (
	"strings"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/spillway/spillway/interceptor"
)

const (
	// So many targets, and methods over all targets, get series of their own. The
	// kit's own bound is not enough: it forgets idle names to make room for new
	// ones, while a metrics backend never does.
	maxTargets, maxMethods = 100, 400
	// maxName is the longest name, in bytes, that becomes an attribute.
	maxName = 256
)

// The first two are spelt as in gRPC's own metrics, so that the series can be joined.
const (
	targetKey   attribute.Key = "grpc.target"
	methodKey   attribute.Key = "grpc.method"
	outcomeKey  attribute.Key = "spillway.outcome"
	policyKey   attribute.Key = "spillway.policy"
	reasonKey   attribute.Key = "spillway.reason"
	priorityKey attribute.Key = "spillway.priority"
	stateKey    attribute.Key = "spillway.state"
	kindKey     attribute.Key = "spillway.kind"
	sourceKey   attribute.Key = "spillway.source"
	shadowKey   attribute.Key = "spillway.shadow"
)

// A place is a target, a method, or a method of a target.
type place struct{ target, method string }

// A tag is an attribute whose values are few and fixed by the kit.
type tag struct {
	key   attribute.Key
	value string
}

// A series is every attribute of a measurement.
type series struct {
	place
	tags [4]tag
}

// A site is a place that has series of its own. It keeps their attribute sets,
// which cost more to build than a refusal does.
type site struct {
	place
	mu   sync.Mutex
	sets atomic.Pointer[[]taggedSet] // a few dozen at most; appended to under mu
}

type taggedSet struct {
	tags   [4]tag
	option metric.MeasurementOption
}

// with returns the attributes of the site and up to four tags.
func (s *site) with(tags ...tag) metric.MeasurementOption {
	wanted := series{place: s.place}
	copy(wanted.tags[:], tags)
	if option := s.find(&wanted.tags); option != nil {
		return option
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	option := s.find(&wanted.tags)
	if option == nil {
		option = metric.WithAttributeSet(attribute.NewSet(wanted.keyValues()...))
		s.sets.Store(new(append(*s.sets.Load(), taggedSet{wanted.tags, option})))
	}
	return option
}

func (s *site) find(tags *[4]tag) metric.MeasurementOption {
	sets := *s.sets.Load()
	for i := range sets {
		if sets[i].tags == *tags {
			return sets[i].option
		}
	}
	return nil
}

// attributes bounds the series of a client or a server.
type attributes struct {
	mu      sync.RWMutex
	targets map[string]bool
	methods map[place]bool
	sites   map[place]*site
}

func newAttributes() *attributes {
	return &attributes{targets: map[string]bool{}, methods: map[place]bool{}, sites: map[place]*site{}}
}

// at returns the site under which p is reported.
func (a *attributes) at(p place) *site {
	a.mu.RLock()
	s := a.sites[p]
	if s == nil && p.method != "" && len(a.methods) == maxMethods {
		s = a.sites[place{p.target, interceptor.OtherMethods}]
	}
	a.mu.RUnlock()
	if s != nil {
		return s
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	p = a.admitLocked(p)
	if a.sites[p] == nil {
		a.sites[p] = &site{place: p}
		a.sites[p].sets.Store(new([]taggedSet))
	}
	return a.sites[p]
}

// admitLocked returns the place under which p is reported.
func (a *attributes) admitLocked(p place) place {
	p = place{printable(p.target), printable(p.method)}
	if p.target != "" && !admit(a.targets, p.target, maxTargets) {
		p.target = interceptor.OtherMethods
	}
	if p.method != "" && !admit(a.methods, p, maxMethods) {
		p.method = interceptor.OtherMethods
	}
	return p
}

// admit adds key to set if there is room, and reports whether it is there.
func admit[K comparable](set map[K]bool, key K, room int) bool {
	if len(set) < room {
		set[key] = true
	}
	return set[key]
}

// printable turns away the names that would make an exporter drop a whole batch.
func printable(name string) string {
	if len(name) > maxName || !utf8.ValidString(name) {
		return interceptor.OtherMethods
	}
	return name
}

func (s series) keyValues() []attribute.KeyValue {
	var all []attribute.KeyValue
	for _, t := range append(s.tags[:], tag{targetKey, s.target}, tag{methodKey, strings.TrimPrefix(s.method, "/")}) {
		switch {
		case t.value == "":
		case t.key == shadowKey:
			all = append(all, t.key.Bool(t.value == "true"))
		default:
			all = append(all, t.key.String(t.value))
		}
	}
	return all
}
