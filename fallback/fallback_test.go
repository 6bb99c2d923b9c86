package fallback_test

import (
	"context"
	"errors"
	"io"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/spillway/spillway/fallback"
)

type text = wrapperspb.StringValue

var errDown = errors.New("down")

func newCache(t *testing.T, cfg fallback.CacheConfig[*text]) *fallback.Fallback {
	t.Helper()
	cfg.Key = func(_ context.Context, req *text) string { return req.GetValue() }
	f, err := fallback.NewCache(cfg)
	require.NoError(t, err)
	return f
}

func begin(f *fallback.Fallback, key string) *fallback.Call {
	return f.Begin(context.Background(), "scope", wrapperspb.String(key))
}

func keep(call *fallback.Call, replies ...string) {
	for _, reply := range replies {
		call.Record(wrapperspb.String(reply))
	}
	call.Keep()
}

// ask returns the substitute's messages joined by commas, or "none".
func ask(t *testing.T, call *fallback.Call) string {
	t.Helper()
	answer, err := call.Answer(t.Context(), errDown)
	if errors.Is(err, fallback.ErrNoAnswer) {
		return "none"
	}
	require.NoError(t, err)
	var all []string
	for {
		reply := wrapperspb.String("left over")
		if err := answer.Next(reply); err != nil {
			require.ErrorIs(t, err, io.EOF)
			return strings.Join(all, ",")
		}
		all = append(all, reply.GetValue())
		reply.Value = "edited by the caller"
	}
}

func TestReplyIsACopy(t *testing.T) {
	first := wrapperspb.String("a")
	f := fallback.Reply(first, wrapperspb.String(""))
	first.Value = "edited by its owner"
	assert.Equal(t, "a,", ask(t, begin(f, "")))
	assert.Equal(t, "a,", ask(t, begin(f, "")))
}

func TestChainSkipsFunctionsThatHaveNoAnswer(t *testing.T) {
	errNope := errors.New("nope")
	failing := fallback.Func(func(context.Context, *text, error) (*text, error) { return nil, errNope })
	empty := fallback.Func(func(context.Context, *text, error) (*text, error) { return nil, nil })
	echo := fallback.Func(func(_ context.Context, req *text, cause error) (*text, error) {
		return wrapperspb.String(req.GetValue() + " " + cause.Error()), nil
	})
	chain := fallback.Chain(failing, fallback.Chain(empty, echo), fallback.Reply(wrapperspb.String("last")))
	assert.Equal(t, "it is down", ask(t, begin(chain, "it is")))
	assert.Equal(t, "func, else func, else func, else reply", chain.String())

	_, err := begin(failing, "").Answer(t.Context(), errDown)
	assert.ErrorIs(t, err, fallback.ErrNoAnswer)
	assert.ErrorIs(t, err, errNope)
}

func TestFuncGetsAGraceOnlyOnceTheDeadlineHasPassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var left time.Duration
		f := fallback.Func(func(ctx context.Context, req *text, _ error) (*text, error) {
			deadline, _ := ctx.Deadline()
			left = time.Until(deadline)
			return req, ctx.Err()
		})
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		defer cancel()
		for _, want := range []time.Duration{10 * time.Millisecond, 250 * time.Millisecond} {
			_, err := begin(f, "").Answer(ctx, errDown)
			require.NoError(t, err)
			assert.Equal(t, want, left)
			<-ctx.Done()
		}
	})
}

func TestCacheKeepsRepliesApart(t *testing.T) {
	f := newCache(t, fallback.CacheConfig[*text]{})
	keep(begin(f, "ada"), "old")
	keep(begin(f, "ada"), "a", "b")
	keep(begin(f, "no messages"))
	keep(begin(f, ""), "anonymous")

	assert.Equal(t, "a,b", ask(t, begin(f, "ada")))
	assert.Equal(t, "a,b", ask(t, begin(f, "ada")), "a caller's edits stay its own")
	assert.Empty(t, ask(t, begin(f, "no messages")))
	assert.Equal(t, "none", ask(t, begin(f, "bob")))
	assert.Equal(t, "none", ask(t, begin(f, "")))
	assert.Equal(t, "none", ask(t, f.Begin(t.Context(), "other scope", wrapperspb.String("ada"))))
}

func TestCacheIsBoundedInAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newCache(t, fallback.CacheConfig[*text]{MaxAge: time.Minute})
		keep(begin(f, "ada"), "a")
		time.Sleep(59 * time.Second)
		answer, err := begin(f, "ada").Answer(t.Context(), errDown)
		require.NoError(t, err)
		assert.Equal(t, fallback.Info{Source: fallback.FromCache, Age: 59 * time.Second, Cause: errDown}, answer.Info)

		time.Sleep(time.Second)
		assert.Equal(t, "none", ask(t, begin(f, "ada")))
		assert.Zero(t, f.Stats())
	})
}

func TestCacheIsBoundedInBytes(t *testing.T) {
	const limit = 64 << 10
	f := newCache(t, fallback.CacheConfig[*text]{MaxBytes: limit})
	for i := range 10_000 {
		keep(begin(f, strconv.Itoa(i)), "a")
	}
	for i := range 10_000 {
		begin(f, "missing "+strconv.Itoa(i)).Forget()
	}
	keep(begin(f, strings.Repeat("k", limit)), "a")
	assert.InDelta(t, limit-512, f.Stats().Bytes, 512)
	assert.Equal(t, "none", ask(t, begin(f, "0")))
	assert.Equal(t, "a", ask(t, begin(f, "9900")), "neither forgetting nor a huge key pushes out replies")

	keep(begin(f, "9900"), strings.Repeat("x", limit))
	assert.Equal(t, "none", ask(t, begin(f, "9900")), "a reply too large to keep still outdates the old one")
}

func TestCacheKeepsNoPartOfALongStream(t *testing.T) {
	f := newCache(t, fallback.CacheConfig[*text]{})
	large := strings.Repeat("x", 2<<20)
	keep(begin(f, "stream"), large[:1<<19], large[:1<<19], "end")
	keep(begin(f, "unary"), large)
	assert.Equal(t, "none", ask(t, begin(f, "stream")))
	assert.Len(t, ask(t, begin(f, "unary")), len(large))
}

func TestASlowSuccessDoesNotUndoALaterCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newCache(t, fallback.CacheConfig[*text]{})
		slowAda, slowBob := begin(f, "ada"), begin(f, "bob")
		time.Sleep(time.Millisecond)
		begin(f, "ada").Forget()
		keep(begin(f, "bob"), "new")
		keep(slowAda, "revoked")
		keep(slowBob, "old")
		assert.Equal(t, "none", ask(t, begin(f, "ada")))
		assert.Equal(t, "new", ask(t, begin(f, "bob")))

		keep(begin(f, "ada"), "granted again")
		assert.Equal(t, "granted again", ask(t, begin(f, "ada")))
	})
}

func TestWrongTypes(t *testing.T) {
	cache := newCache(t, fallback.CacheConfig[*text]{})
	_, err := cache.Begin(t.Context(), "", wrapperspb.Bool(true)).Answer(t.Context(), errDown)
	require.ErrorIs(t, err, fallback.ErrWrongType)
	assert.ErrorContains(t, err, "it takes google.protobuf.StringValue, but the method takes google.protobuf.BoolValue")

	answer, err := begin(fallback.Reply(wrapperspb.Bool(true)), "").Answer(t.Context(), errDown)
	require.NoError(t, err)
	assert.ErrorIs(t, answer.Next(new(text)), fallback.ErrWrongType)
}

func TestDynamicAndUntypedFunctions(t *testing.T) {
	f := fallback.Func(func(_ context.Context, req proto.Message, _ error) (*dynamicpb.Message, error) {
		reply := dynamicpb.NewMessage(req.ProtoReflect().Descriptor())
		proto.Merge(reply, req)
		return reply, nil
	})
	assert.Equal(t, "echo", ask(t, begin(f, "echo")))
}

func TestBadFallbacksAreErrors(t *testing.T) {
	_, err := fallback.NewCache(fallback.CacheConfig[*text]{MaxAge: -1, MaxBytes: 10})
	assert.EqualError(t, err, "Key is nil, want a function that names the user and the question; "+
		"MaxAge is -1ns, want 0 or more; MaxBytes is 10, want 768 or more")

	for want, f := range map[string]*fallback.Fallback{
		"a nil reply":     fallback.Reply[*text](nil),
		"a nil function":  fallback.Func[*text, *text](nil),
		"a nil link":      fallback.Chain(nil),
		"empty":           fallback.Chain(),
		"does not encode": fallback.Reply(wrapperspb.String("\xff")),
		"replies of both": fallback.Reply[proto.Message](new(text), wrapperspb.Bool(true)),
	} {
		assert.ErrorContains(t, f.Check("", ""), want)
		_, err := begin(f, "").Answer(t.Context(), errDown)
		assert.ErrorContains(t, err, want)
	}
}

func TestAFullCacheStillRemembersWhatWasRevoked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newCache(t, fallback.CacheConfig[*text]{MaxBytes: 4 << 10})
		slow := begin(f, "ada")
		time.Sleep(time.Millisecond)
		begin(f, "ada").Forget()
		for i := range 100 {
			keep(begin(f, strconv.Itoa(i)), "a")
		}
		keep(slow, "revoked")
		assert.Equal(t, "none", ask(t, begin(f, "ada")))
	})
}

func TestForgettingDoesNotKeepOldRepliesInMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newCache(t, fallback.CacheConfig[*text]{MaxAge: time.Minute})
		keep(begin(f, "ada"), "a")
		time.Sleep(59 * time.Second)
		begin(f, "bob").Forget()
		time.Sleep(time.Second)
		assert.Zero(t, f.Stats())
	})
}
