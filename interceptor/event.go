package interceptor

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spillway/spillway/fallback"
	"github.com/spillway/spillway/internal/events"
	"github.com/spillway/spillway/limiter"
)

// Event is a change of state. Each is logged once.
type Event struct {
	Time time.Time
	// Policy is what changed.
	Policy Policy
	// Target, Method and Endpoint say where, as far as they apply.
	Target, Method, Endpoint string
	// From and To are states of that policy.
	From, To State
	// Why is the reason, written for an operator.
	Why string
	// Level is [slog.LevelWarn] for a turn for the worse, else [slog.LevelInfo].
	Level slog.Level
	// Shadow is set if the policy only reports.
	Shadow bool
}

// CallEvent is a call that a policy refused, made wait, or answered with a
// fallback. A call that passes straight through causes none.
type CallEvent struct {
	// Target is the connection's target. It is empty on a server.
	Target string
	// Method is the full name of the method, or [OtherMethods].
	Method   string
	Priority limiter.Priority
	// Refused is set if the call was refused, or in shadow mode would have been.
	Refused Reason
	// Waited is how long the call waited in a queue.
	Waited time.Duration
	// Fallback is the source of the substitute reply, if one was given, and
	// FallbackAge its age.
	Fallback    fallback.Source
	FallbackAge time.Duration
	// Shadow is set if the policy only reports, so that the call was not changed.
	Shadow bool
}

// OtherMethods stands for the method names past the bound on how many are
// tracked, so that callers cannot grow memory or metric labels.
const OtherMethods = "other"

// Listener hears what a [Client] or a [Server] does. Either function may be
// nil. Both run with no lock held, so they may call back into the kit. They
// mostly run on a call's goroutine, and should be quick.
type Listener struct {
	// OnEvent receives the changes of state, in order and one at a time.
	OnEvent func(Event)
	// OnCall receives each call that a policy acted on, with the call's context.
	// It is called concurrently.
	OnCall func(context.Context, CallEvent)
}

// reporter logs events and hands them to listeners. The zero value is ready.
type reporter struct {
	logger    atomic.Pointer[slog.Logger] // nil means slog.Default
	listeners atomic.Pointer[[]*Listener] // replaced under mu, never changed
	mu        sync.Mutex
	queue     events.Queue[Event]
}

func (r *reporter) listen(l Listener) (stop func()) {
	r.edit(func(all []*Listener) []*Listener { return append(all, &l) })
	return func() {
		r.edit(func(all []*Listener) []*Listener {
			return slices.DeleteFunc(all, func(other *Listener) bool { return other == &l })
		})
	}
}

func (r *reporter) edit(change func([]*Listener) []*Listener) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeners.Store(new(change(slices.Clone(r.current()))))
}

func (r *reporter) current() []*Listener {
	if all := r.listeners.Load(); all != nil {
		return *all
	}
	return nil
}

// event reports a change of state. The caller holds no lock.
func (r *reporter) event(e Event) {
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	r.queue.Push(e)
	r.queue.Flush(r.deliver)
}

func (r *reporter) deliver(e Event) {
	r.log(e)
	for _, l := range r.current() {
		if l.OnEvent != nil {
			l.OnEvent(e)
		}
	}
}

// call reports a call that a policy acted on.
func (r *reporter) call(ctx context.Context, e CallEvent) {
	for _, l := range r.current() {
		if l.OnCall != nil {
			l.OnCall(ctx, e)
		}
	}
}

func (r *reporter) log(e Event) {
	attrs := slices.DeleteFunc([]slog.Attr{
		slog.String("target", e.Target),
		slog.String("method", e.Method),
		slog.String("endpoint", e.Endpoint),
		slog.String("from", string(e.From)),
		slog.String("why", e.Why),
	}, func(a slog.Attr) bool { return a.Value.String() == "" })
	if e.Shadow {
		attrs = append(attrs, slog.Bool("shadow", true))
	}
	logger := cmp.Or(r.logger.Load(), slog.Default())
	logger.LogAttrs(context.Background(), e.Level, "spillway: "+string(e.Policy)+" "+string(e.To), attrs...)
}
