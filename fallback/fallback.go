// Package fallback supplies a substitute reply when a call fails: a fixed one
// ([Reply]), the result of a function ([Func]), or the last good reply to the
// same question ([NewCache]). [Chain] tries several in turn.
//
// A [Fallback] is usually set on a method in the client interceptor's config,
// which decides what failures deserve one. [Fallback.Begin] uses it directly.
package fallback

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

var (
	// ErrNoAnswer means that no source had a reply to give.
	ErrNoAnswer = errors.New("fallback has no answer")
	// ErrWrongType means that a fallback was made for other messages than the call's.
	ErrWrongType = errors.New("fallback is of the wrong type")
)

// funcGrace is how long a [Func] may run once the caller's deadline has passed.
const funcGrace = 250 * time.Millisecond

// A Source is where a substitute reply came from.
type Source string

// The sources of a substitute reply.
const (
	FromReply Source = "reply"
	FromFunc  Source = "func"
	FromCache Source = "cache"
)

// Info describes a substitute reply. The zero Info stands for a real one.
type Info struct {
	Source Source
	Age    time.Duration // of a cached reply
	Cause  error         // what the call failed with
}

// Degraded reports whether the reply was a substitute.
func (i Info) Degraded() bool { return i.Source != "" }

// A Fallback is a list of sources of substitute replies. It is safe for
// concurrent use. Replies are kept and handed over in encoded form, so no
// caller ever shares memory with a source or with another caller.
type Fallback struct {
	sources []source
}

// A source has either a cache or a produce function, unless it has an err.
type source struct {
	kind           Source
	request, reply protoreflect.FullName // empty for any type
	cache          *cache
	produce        func(ctx context.Context, req proto.Message, cause error) (replies, error)
	err            error // why it could not be made
}

// Reply answers with a copy of reply as it is now. For a server stream, more
// are the messages that follow it.
func Reply[Resp proto.Message](reply Resp, more ...Resp) *Fallback {
	s := source{kind: FromReply}
	var fixed replies
	for _, m := range append([]Resp{reply}, more...) {
		s.err = errors.Join(s.err, fixed.add(m))
	}
	s.reply = fixed.name
	s.produce = func(context.Context, proto.Message, error) (replies, error) { return fixed, nil }
	return &Fallback{[]source{s}}
}

// Func answers with what fn returns for the request and the error that the call
// failed with. If fn fails or returns nil, the next source is asked.
//
// fn gets the caller's context. If its deadline has already passed, fn gets the
// same values with 250ms to run, so that it can still consult another store.
func Func[Req, Resp proto.Message](fn func(ctx context.Context, req Req, cause error) (Resp, error)) *Fallback {
	s := source{kind: FromFunc, request: nameOf[Req](), reply: nameOf[Resp]()}
	if fn == nil {
		s.err = errors.New("a nil function")
	}
	s.produce = func(ctx context.Context, req proto.Message, cause error) (replies, error) {
		var out replies
		typed, ok := req.(Req)
		if !ok {
			return out, fmt.Errorf("%w: its function takes %T, but the request is %T", ErrWrongType, typed, req)
		}
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), funcGrace)
			defer cancel()
		}
		reply, err := fn(ctx, typed, cause)
		if err == nil {
			err = out.add(reply)
		}
		return out, err
	}
	return &Fallback{[]source{s}}
}

// Chain asks each fallback in turn until one answers.
func Chain(fallbacks ...*Fallback) *Fallback {
	var chain Fallback
	for _, f := range fallbacks {
		if f == nil {
			f = &Fallback{[]source{{err: errors.New("a nil link in its chain")}}}
		}
		chain.sources = append(chain.sources, f.sources...)
	}
	return &chain
}

// Check reports whether f was made properly and fits a method with the given
// message types. An empty name stands for a type that is not known.
func (f *Fallback) Check(request, reply protoreflect.FullName) error {
	if len(f.sources) == 0 {
		return errors.New("fallback is empty")
	}
	var errs []error
	for _, s := range f.sources {
		if s.err != nil {
			errs = append(errs, fmt.Errorf("fallback was given %w", s.err))
		}
		errs = append(errs, match("takes", s.request, request), match("gives", s.reply, reply))
	}
	return errors.Join(errs...)
}

// String lists the sources, as in "cache, else reply".
func (f *Fallback) String() string {
	kinds := make([]string, len(f.sources))
	for i, s := range f.sources {
		kinds[i] = string(s.kind)
	}
	return strings.Join(kinds, ", else ")
}

// Stats is the size of the caches in a [Fallback].
type Stats struct {
	Entries int
	Bytes   int
}

// Stats returns what the caches of f hold now.
func (f *Fallback) Stats() Stats {
	var total Stats
	for _, s := range f.sources {
		if s.cache != nil {
			stats := s.cache.stats()
			total.Entries += stats.Entries
			total.Bytes += stats.Bytes
		}
	}
	return total
}

// nameOf is empty for an interface, and for a dynamic message, whose Go type
// does not tell what it holds.
func nameOf[M proto.Message]() protoreflect.FullName {
	var zero M
	switch m := proto.Message(zero).(type) {
	case nil, protoreflect.Message:
		return ""
	default:
		return proto.MessageName(m)
	}
}

func match(verb string, have, want protoreflect.FullName) error {
	if have == want || have == "" || want == "" {
		return nil
	}
	return fmt.Errorf("%w: it %s %s, but the method %s %s", ErrWrongType, verb, have, verb, want)
}

// replies are the encoded messages of one answer, all of one type.
type replies struct {
	name     protoreflect.FullName
	messages [][]byte
	bytes    int
}

// messageOverhead is about what holding a message costs beyond its encoding.
const messageOverhead = 32

func (r *replies) add(m proto.Message) error {
	if m == nil || !m.ProtoReflect().IsValid() {
		return errors.New("a nil reply")
	}
	name := proto.MessageName(m)
	if r.name != "" && r.name != name {
		return fmt.Errorf("replies of both %s and %s", r.name, name)
	}
	encoded, err := proto.Marshal(m)
	if err != nil {
		return fmt.Errorf("a reply that does not encode: %w", err)
	}
	r.name = name
	r.messages = append(r.messages, encoded)
	r.bytes += cap(encoded) + messageOverhead
	return nil
}
