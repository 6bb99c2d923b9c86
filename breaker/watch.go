package breaker

import (
	"container/heap"
	"slices"
	"sync/atomic"
	"time"
)

// A watch finds the calls that run past a time limit, with no timer and, in
// steady traffic, no lock. Calls that fall due at about the same time share a
// cohort, which only counts how many of them are running. Cohorts are reused,
// and there are at most about twice as many as calls in flight.
//
// Only join, and a ticket's leave, may be called without the breaker's lock.
type watch struct {
	newest  atomic.Pointer[cohort]
	pending cohortHeap
	spare   []*cohort
	tidyAt  int // the length of pending at which its empty cohorts are retired
}

type cohort struct {
	// word holds an epoch in its high half and the running calls in its low half.
	// The epoch changes when the cohort is retired, which voids its tickets.
	word atomic.Uint64
	// Calls that fall due from opens to due may join. Both are fixed for an epoch.
	opens, due atomic.Int64
	// wasSlow says that the calls count as slow before they fall due.
	wasSlow atomic.Bool
}

const (
	epochShift = 32
	// retired in the low half of a word keeps calls out of a spare cohort.
	retired  = 1<<epochShift - 1
	maxSpare = 16
)

// A ticket is one call's place in a cohort. The zero ticket is in none.
type ticket struct {
	cohort *cohort
	epoch  uint32
}

// join adds a call to the newest cohort. It returns the zero ticket if the call does not fit there.
func (w *watch) join(due Instant, wasSlow bool) ticket {
	c := w.newest.Load()
	for c != nil {
		word := c.word.Load()
		if uint32(word) == retired || int64(due) < c.opens.Load() || int64(due) > c.due.Load() || c.wasSlow.Load() != wasSlow {
			break
		}
		if c.word.CompareAndSwap(word, word+1) {
			return ticket{c, uint32(word >> epochShift)}
		}
	}
	return ticket{}
}

// leave ends the watch on a call. It reports false if that came too late: the
// call has been counted as overdue, or the breaker's state has changed.
func (t ticket) leave() bool {
	for t.cohort != nil {
		word := t.cohort.word.Load()
		if uint32(word>>epochShift) != t.epoch || uint32(word) == 0 {
			return false
		}
		if t.cohort.word.CompareAndSwap(word, word-1) {
			break
		}
	}
	return true
}

// add watches a call, which may be found overdue as much as grain late.
func (w *watch) add(due Instant, grain time.Duration, wasSlow bool) ticket {
	if t := w.join(due, wasSlow); t.cohort != nil {
		return t
	}
	if len(w.pending) >= w.tidyAt {
		w.pending = slices.DeleteFunc(w.pending, w.retireIfEmpty)
		heap.Init(&w.pending)
		w.tidyAt = 2 * len(w.pending)
	}
	var c *cohort
	if n := len(w.spare); n > 0 {
		c, w.spare = w.spare[n-1], w.spare[:n-1]
	} else {
		c = new(cohort)
	}
	// A concurrent caller may have read the clock a little earlier.
	c.opens.Store(int64(due) - int64(grain))
	c.due.Store(int64(due.add(grain)))
	c.wasSlow.Store(wasSlow)
	epoch := c.word.Load() >> epochShift
	c.word.Store(epoch<<epochShift | 1)
	heap.Push(&w.pending, c)
	w.newest.Store(c)
	return ticket{c, uint32(epoch)}
}

// nextDue returns the time at which the earliest cohort falls due.
func (w *watch) nextDue() Instant {
	if len(w.pending) == 0 {
		return endOfTime
	}
	return Instant(w.pending[0].due.Load())
}

// expire retires the earliest cohort and returns its running calls.
func (w *watch) expire() (running int64, wasSlow bool) {
	c := heap.Pop(&w.pending).(*cohort)
	word := c.word.Swap(retiredWord(c.word.Load()))
	w.keep(c)
	return int64(uint32(word)), c.wasSlow.Load()
}

func (w *watch) clear() {
	for len(w.pending) > 0 {
		w.expire()
	}
}

func (w *watch) retireIfEmpty(c *cohort) bool {
	word := c.word.Load()
	if uint32(word) != 0 || !c.word.CompareAndSwap(word, retiredWord(word)) {
		return false
	}
	w.keep(c)
	return true
}

func retiredWord(word uint64) uint64 { return (word + 1<<epochShift) | retired }

func (w *watch) keep(c *cohort) {
	if len(w.spare) < maxSpare {
		w.spare = append(w.spare, c)
	}
}

// cohortHeap implements [heap.Interface], earliest first.
type cohortHeap []*cohort

func (h *cohortHeap) Len() int           { return len(*h) }
func (h *cohortHeap) Less(i, j int) bool { return (*h)[i].due.Load() < (*h)[j].due.Load() }
func (h *cohortHeap) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *cohortHeap) Push(c any)         { *h = append(*h, c.(*cohort)) }

func (h *cohortHeap) Pop() any {
	last := len(*h) - 1
	c := (*h)[last]
	*h = slices.Delete(*h, last, last+1)
	return c
}
