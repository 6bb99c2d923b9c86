package queue

import (
	"cmp"
	"slices"
)

// sorted holds values in the order of their keys, which are all different.
type sorted[T any] []entry[T]

type entry[T any] struct {
	key   uint64
	value T
}

func (s sorted[T]) first() T { return s[0].value }
func (s sorted[T]) last() T  { return s[len(s)-1].value }

func (s sorted[T]) find(key uint64) (int, bool) {
	return slices.BinarySearchFunc(s, key, func(e entry[T], key uint64) int { return cmp.Compare(e.key, key) })
}

func (s *sorted[T]) add(key uint64, value T) {
	i, _ := s.find(key)
	*s = slices.Insert(*s, i, entry[T]{key, value})
}

func (s *sorted[T]) remove(key uint64) {
	switch i, found := s.find(key); {
	case !found:
	case i == 0 && len(*s) > 8: // the common case, which need not move the rest
		(*s)[0] = entry[T]{}
		*s = (*s)[1:]
	default:
		*s = slices.Delete(*s, i, i+1)
	}
}
