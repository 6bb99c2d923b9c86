package metrics

import (
	"strings"
	"sync"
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

// attributes bounds the series of a client or a server, and keeps their
// attribute sets, which cost more to build than a refusal does.
type attributes struct {
	mu      sync.RWMutex
	targets map[string]bool
	methods map[place]bool
	sets    map[series]metric.MeasurementOption
}

func newAttributes() *attributes {
	return &attributes{targets: map[string]bool{}, methods: map[place]bool{}, sets: map[series]metric.MeasurementOption{}}
}

// of returns the attributes of a place and up to four tags.
func (a *attributes) of(p place, tags ...tag) metric.MeasurementOption {
	s := series{place: p}
	copy(s.tags[:], tags)
	a.mu.RLock()
	set, ok := a.sets[s]
	a.mu.RUnlock()
	if ok {
		return set
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	s.place = a.admitLocked(p)
	if a.sets[s] == nil {
		a.sets[s] = metric.WithAttributeSet(attribute.NewSet(s.keyValues()...))
	}
	return a.sets[s]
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
