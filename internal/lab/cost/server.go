package cost

import (
	"context"
	"testing"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/failsafegrpc"
	gclgrpc "github.com/platinummonkey/go-concurrency-limits/grpc"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/spillway/spillway/interceptor"
)

func serverRace() Race {
	return Race{"Server", []Contestant{
		{Name: "failsafegrpc, adaptive limiter", Start: serving(failsafeServer)},
		{Name: "go-concurrency-limits", Start: serving(func(testing.TB) grpc.UnaryServerInterceptor { return gclgrpc.UnaryServerInterceptor() })},
		{Name: "**Spillway**", Start: serving(spillwayServer), Meets: atMostHalf},
	}}
}

// serving hands calls, with the headers that a Go client sends, through an
// interceptor to a handler that does nothing.
func serving(build func(testing.TB) grpc.UnaryServerInterceptor) func(testing.TB) func() error {
	return func(tb testing.TB) func() error {
		ctx := metadata.NewIncomingContext(callContext(tb, farDeadline),
			metadata.Pairs(":authority", "lab", "content-type", "application/grpc", "user-agent", "grpc-go/"+grpc.Version))
		intercept, message, info := build(tb), new(emptypb.Empty), &grpc.UnaryServerInfo{FullMethod: method}
		handler := func(context.Context, any) (any, error) { return message, nil }
		return func() error {
			_, err := intercept(ctx, message, info, handler)
			return err
		}
	}
}

// failsafeServer has a floor under its limit, so that no call is refused on a machine with many cores.
func failsafeServer(testing.TB) grpc.UnaryServerInterceptor {
	return failsafegrpc.NewUnaryServerInterceptor[any](adaptivelimiter.NewBuilder[any]().WithLimits(roomyLimit, roomyLimit, roomyLimit).Build())
}

func newServer(tb testing.TB) *interceptor.Server {
	server, err := interceptor.NewServer(interceptor.ServerConfig{})
	require.NoError(tb, err)
	return server
}

func spillwayServer(tb testing.TB) grpc.UnaryServerInterceptor { return newServer(tb).Unary() }
