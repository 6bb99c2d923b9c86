package backpressure

// entry is a queued value.
type entry[T any] struct {
	value T
	size  int
	key   string
}

// newEntry weighs v, if size is not nil.
func newEntry[T any](v T, size func(T) int) entry[T] {
	if size == nil {
		return entry[T]{value: v}
	}
	return entry[T]{value: v, size: size(v)}
}

// ring holds entries in order, and finds them by key if index is not nil.
type ring[T any] struct {
	slots      []entry[T] // the length is a power of two
	head, tail uint64     // positions, which only grow at the head
	bytes      int
	index      map[string]uint64 // key to position
}

func (r *ring[T]) len() int { return int(r.tail - r.head) }

func (r *ring[T]) at(position uint64) *entry[T] {
	return &r.slots[position&uint64(len(r.slots)-1)]
}

// find returns the entry that has the key, or nil.
func (r *ring[T]) find(key string) *entry[T] {
	if position, ok := r.index[key]; ok {
		return r.at(position)
	}
	return nil
}

func (r *ring[T]) push(e entry[T]) {
	if r.len() == len(r.slots) {
		old := *r
		r.slots = make([]entry[T], max(1, 2*len(old.slots)))
		for p := r.head; p != r.tail; p++ {
			*r.at(p) = *old.at(p)
		}
	}
	if r.index != nil {
		r.index[e.key] = r.tail
	}
	*r.at(r.tail) = e
	r.tail++
	r.bytes += e.size
}

func (r *ring[T]) popOldest() entry[T] {
	r.head++
	return r.remove(r.head - 1)
}

func (r *ring[T]) popNewest() entry[T] {
	r.tail--
	return r.remove(r.tail)
}

func (r *ring[T]) remove(position uint64) entry[T] {
	slot := r.at(position)
	e := *slot
	*slot = entry[T]{}
	r.bytes -= e.size
	delete(r.index, e.key)
	return e
}
