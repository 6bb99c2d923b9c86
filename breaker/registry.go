package breaker

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"iter"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Other is the name of the entry that a target's names share once a
// [Registry] is full. It is also the target of the one entry that is shared
// once there are too many targets.
const Other = "(other)"

const (
	defaultEntries = 10_000
	// maxName is the longest name, in bytes, that gets an entry of its own.
	maxName = 1024
	// evictAfter is long enough for a method called once a minute to keep its window.
	evictAfter = 10 * time.Minute
	evictEvery = time.Minute
)

// Entry is what a [Registry] holds: a [*Breaker], or something that has one.
type Entry interface {
	// Pinned reports whether the entry must stay, however long it has been idle.
	Pinned() bool
}

// A Registry holds an entry for each target and name, in bounded memory
// whatever names it is asked for. When it is full it evicts the entries that
// have been idle for ten minutes and are not pinned; while there are none, new
// names share their target's [Other] entry, as names of more than 1,024 bytes
// always do. It is safe for concurrent use.
type Registry[E Entry] struct {
	table   atomic.Pointer[table[E]]
	full    atomic.Bool
	evictAt atomic.Int64 // the Instant from which a full registry looks for idle entries again
	seed    maphash.Seed
	limit   int
	create  func(target, name string) E

	mu            sync.Mutex // held to add or remove entries
	named, shared int
}

// A table is open-addressed and at most half full. Slots are only ever filled;
// to grow or to evict, the registry publishes a new table.
type table[E Entry] []atomic.Pointer[node[E]]

type node[E Entry] struct {
	hash         uint64
	target, name string
	entry        E
	used         atomic.Bool // since the last search for idle entries
	lastUsed     Instant     // guarded by the registry's lock
}

// NewRegistry returns a registry of at most limit entries, and as many
// [Other] entries. A limit of zero means 10,000. The registry calls create,
// one call at a time, for each entry that it lacks; create must not call Get.
func NewRegistry[E Entry](limit int, create func(target, name string) E) (*Registry[E], error) {
	if limit < 0 {
		return nil, fmt.Errorf("breaker: the registry's limit is %d, want 0 or more", limit)
	}
	r := &Registry[E]{seed: maphash.MakeSeed(), limit: cmp.Or(limit, defaultEntries), create: create}
	r.table.Store(new(make(table[E], 8)))
	r.evictAt.Store(int64(Now().add(evictEvery)))
	return r, nil
}

// Get returns the entry for a target and name. Finding one takes no lock and allocates nothing.
func (r *Registry[E]) Get(target, name string) E {
	if n := r.find(target, name); n != nil {
		return n.entry
	}
	if len(name) > maxName {
		return r.Get(target, Other)
	}
	if r.full.Load() {
		if int64(Now()) >= r.evictAt.Load() {
			r.evictIdle()
		} else if n := r.find(target, Other); n != nil {
			return n.entry
		}
	}
	return r.add(target, name)
}

// All yields the entries, in no order, without counting as a use of them. It
// includes every entry whose creation began before the call.
func (r *Registry[E]) All() iter.Seq[E] {
	return func(yield func(E) bool) {
		r.mu.Lock()
		t := r.table.Load()
		r.mu.Unlock()
		for n := range t.nodes {
			if !yield(n.entry) {
				return
			}
		}
	}
}

func (r *Registry[E]) hash(target, name string) uint64 {
	return 31*maphash.String(r.seed, target) + maphash.String(r.seed, name)
}

func (r *Registry[E]) find(target, name string) *node[E] {
	t, hash := *r.table.Load(), r.hash(target, name)
	for i := hash; ; i++ {
		n := t[i&uint64(len(t)-1)].Load()
		if n == nil {
			return nil
		}
		if n.hash == hash && n.name == name && n.target == target {
			if !n.used.Load() {
				n.used.Store(true)
			}
			return n
		}
	}
}

func (r *Registry[E]) add(target, name string) E {
	r.mu.Lock()
	defer r.mu.Unlock()
	n := r.find(target, name)
	if n == nil && r.named >= r.limit {
		name = Other
		n = r.find(target, name)
	}
	if n == nil && name == Other && r.shared >= r.limit {
		target = Other
		n = r.find(target, name)
	}
	if n != nil {
		return n.entry
	}
	name = strings.Clone(name) // it may be a slice of something large
	n = &node[E]{hash: r.hash(target, name), target: target, name: name, entry: r.create(target, name), lastUsed: Now()}
	if t := r.table.Load(); 2*(r.named+r.shared+1) > len(*t) {
		r.rebuildLocked(2*len(*t), nil)
	}
	r.table.Load().put(n)
	r.countLocked(n, 1)
	return n.entry
}

func (r *Registry[E]) countLocked(n *node[E], by int) {
	if n.name == Other {
		r.shared += by
	} else {
		r.named += by
	}
	r.full.Store(r.named >= r.limit)
}

// evictIdle asks entries whether they are pinned with no lock held, since a
// breaker may then run listeners that use the registry.
func (r *Registry[E]) evictIdle() {
	idle := r.idleNodes()
	for n := range idle {
		if n.entry.Pinned() {
			delete(idle, n)
		}
	}
	if len(idle) > 0 {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.rebuildLocked(len(*r.table.Load()), idle)
	}
}

func (r *Registry[E]) idleNodes() map[*node[E]]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := Now()
	if int64(now) < r.evictAt.Load() {
		return nil
	}
	r.evictAt.Store(int64(now.add(evictEvery)))
	idle := map[*node[E]]bool{}
	for n := range r.table.Load().nodes {
		if n.used.Swap(false) {
			n.lastUsed = now
		} else if now.Sub(n.lastUsed) >= evictAfter {
			idle[n] = true
		}
	}
	return idle
}

func (r *Registry[E]) rebuildLocked(size int, evict map[*node[E]]bool) {
	t := make(table[E], size)
	for n := range r.table.Load().nodes {
		if evict[n] && !n.used.Load() {
			r.countLocked(n, -1)
		} else {
			t.put(n)
		}
	}
	r.table.Store(&t)
}

func (t table[E]) put(n *node[E]) {
	i := n.hash
	for !t[i&uint64(len(t)-1)].CompareAndSwap(nil, n) {
		i++
	}
}

func (t table[E]) nodes(yield func(*node[E]) bool) {
	for i := range t {
		if n := t[i].Load(); n != nil && !yield(n) {
			return
		}
	}
}
