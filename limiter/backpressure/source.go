package backpressure

import (
	"context"
	"fmt"
	"io"
	"runtime/debug"
	"sync"
)

// Source is where a [Stream] gets its values. Only Next is required.
type Source[T any] struct {
	// Next blocks until there is a value. It returns [io.EOF] after the last
	// one, and should return when ctx ends. Calls never overlap, and none
	// follows an error.
	Next func(ctx context.Context) (T, error)
	// Request tells a remote producer that n more values are wanted. A consumer
	// that states its demand calls it with 0 before the first Next; one that
	// takes whatever comes never calls it. It must not block, and may be called
	// during Next.
	Request func(n int)
	// Cancel releases the source. It is called once, when the stream has ended
	// in any way, perhaps during Next.
	Cancel func()
	// WrapError converts the errors that the stream raises by itself, such as
	// [ErrOverflow] or its context's, into the kind that Next returns.
	WrapError func(error) error
	// Prefetches is set if the source reads ahead by itself, as a socket does,
	// so that [Stream.All] need not.
	Prefetches bool
}

// New returns the stream of src's values. The end of ctx stops the producer.
// The stream holds on to src until it is read to its end or cancelled, or ctx
// ends.
func New[T any](ctx context.Context, src Source[T]) *Stream[T] {
	return &Stream[T]{src: src, chain: newChain(ctx, src.Cancel, src.WrapError)}
}

// Generate returns the stream of the values that produce emits, which ends with
// what produce returns. produce starts when the first value is wanted, and emit
// returns when the next one is, so no work is done ahead of demand. emit fails
// once the stream is cancelled; it must not be called concurrently.
func Generate[T any](ctx context.Context, produce func(ctx context.Context, emit func(T) error) error) *Stream[T] {
	type signal struct {
		value T
		err   error
	}
	signals, wanted := make(chan signal, 1), make(chan struct{}, 1)
	run := func(ctx context.Context) {
		await := func() error {
			select {
			case <-wanted:
				return ctx.Err()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		emit := func(v T) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			signals <- signal{value: v}
			return await()
		}
		err := await()
		if err == nil {
			err = catch(func() error { return produce(ctx, emit) })
		}
		if err == nil {
			err = io.EOF
		}
		select {
		case signals <- signal{err: err}:
		case <-ctx.Done():
		}
	}
	var start sync.Once
	return New(ctx, Source[T]{Next: func(ctx context.Context) (T, error) {
		start.Do(func() { go run(ctx) })
		wanted <- struct{}{}
		var s signal
		select {
		case s = <-signals:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			s = signal{err: context.Cause(ctx)}
		}
		return s.value, s.err
	}})
}

// panicked carries a producer's panic to the consumer's goroutine, where
// whatever recovers the consumer's own panics can recover it.
type panicked struct {
	value any
	stack []byte
}

func (p *panicked) Error() string { return fmt.Sprintf("%v\n\nin the producer's %s", p.value, p.stack) }

// catch returns f's error, or its panic as one.
func catch(f func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			if p, ok := v.(*panicked); ok {
				err = p
				return
			}
			err = &panicked{v, debug.Stack()}
		}
	}()
	return f()
}
