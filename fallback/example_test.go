package fallback_test

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/spillway/spillway/fallback"
)

// A user's last good reply, or else a default. In a gRPC client, set the chain
// as a method's Fallback, and the interceptor makes the calls below.
func Example() {
	cache, err := fallback.NewCache(fallback.CacheConfig[*wrapperspb.StringValue]{
		Key: func(_ context.Context, user *wrapperspb.StringValue) string { return user.GetValue() },
	})
	if err != nil {
		panic(err)
	}
	chain := fallback.Chain(cache, fallback.Reply(wrapperspb.String("best sellers")))
	ctx := context.Background()

	call := chain.Begin(ctx, "recommend", wrapperspb.String("ada"))
	call.Record(wrapperspb.String("books on engines"))
	call.Keep()

	for _, user := range []string{"ada", "bob"} {
		answer, err := chain.Begin(ctx, "recommend", wrapperspb.String(user)).Answer(ctx, errors.New("backend is down"))
		if err != nil {
			panic(err)
		}
		var reply wrapperspb.StringValue
		if err := answer.Next(&reply); err != nil {
			panic(err)
		}
		fmt.Printf("%s: %s (from %s)\n", user, reply.GetValue(), answer.Info.Source)
	}
	// Output:
	// ada: books on engines (from cache)
	// bob: best sellers (from reply)
}
