package interceptor_test

import (
	"context"
	"testing"

	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/logging"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/retry"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/selector"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/internal/wire"
)

func TestClientWithRetryMiddleware(t *testing.T) {
	for name, c := range map[string]struct {
		opts            []retry.CallOption
		attemptsRefused uint64
	}{
		"with Retriable": {[]retry.CallOption{retry.WithMax(4), retry.WithRetriable(interceptor.Retriable)}, 1},
		"without":        {[]retry.CallOption{retry.WithMax(4)}, 4},
	} {
		t.Run(name, func(t *testing.T) {
			withClient(t, interceptor.ClientConfig{}, func(t *testing.T, r *clientRig) {
				both := func(s script) (unaryErr, streamErr error) {
					r.play(s)
					_, streamErr = r.watch(t.Context())
					return r.call(t.Context()), streamErr
				}
				_, _ = both(failsWith(codes.Unavailable))
				_, _ = both(refuses(wire.Shed))
				require.NoError(t, r.Override(interceptor.Override{Action: interceptor.ForceOpen}))
				unaryErr, streamErr := both(succeeds)
				assert.ErrorIs(t, unaryErr, breaker.ErrOpen)
				assert.ErrorIs(t, streamErr, breaker.ErrOpen)

				for _, name := range []string{unaryName, downloadName} {
					m := r.method(name)
					assert.EqualValues(t, 4, m.Failed, "each attempt is judged")
					assert.Equal(t, c.attemptsRefused, m.Refused[interceptor.Shed]+m.Refused[interceptor.Throttled])
					assert.Equal(t, c.attemptsRefused, m.Refused[interceptor.BreakerOpen])
				}
			}, grpc.WithChainUnaryInterceptor(retry.UnaryClientInterceptor(c.opts...)),
				grpc.WithChainStreamInterceptor(retry.StreamClientInterceptor(c.opts...)))
		})
	}
}

func TestClientLoggingMiddlewareSeesRealFailures(t *testing.T) {
	var logged []any
	logger := logging.UnaryClientInterceptor(logging.LoggerFunc(func(_ context.Context, _ logging.Level, _ string, fields ...any) {
		for i := logging.Fields(fields).Iterator(); i.Next(); {
			if key, value := i.At(); key == "grpc.code" {
				logged = append(logged, value)
			}
		}
	}), logging.WithLogOnEvents(logging.FinishCall))

	withClient(t, forMethod(unaryName, interceptor.ClientPolicy{Fallback: spareReply}), func(t *testing.T, r *clientRig) {
		r.play(failsWith(codes.DataLoss))
		require.NoError(t, r.call(t.Context()))
		require.NoError(t, r.Override(interceptor.Override{Action: interceptor.ForceOpen}))
		require.NoError(t, r.call(t.Context()))
		// An interceptor that is not chained is outermost, and sees what the caller sees.
		assert.Equal(t, []any{"DataLoss", "OK", "Unavailable", "OK"}, logged)
	}, grpc.WithChainUnaryInterceptor(logger), grpc.WithUnaryInterceptor(logger))
}

func TestClientUnderSelectorMiddleware(t *testing.T) {
	cfg := interceptor.ClientConfig{Overrides: []interceptor.Override{{Action: interceptor.ForceOpen}}}
	withClient(t, cfg, func(t *testing.T, r *clientRig) {
		onlyUnary := selector.MatchFunc(func(_ context.Context, call middleware.CallMeta) bool { return call.FullMethod() == unaryName })
		r.stub = r.server.Client(t, grpc.WithChainUnaryInterceptor(selector.UnaryClientInterceptor(r.Unary(), onlyUnary)))
		assert.ErrorIs(t, r.call(t.Context()), breaker.ErrOpen)
		assert.NoError(t, r.callEmpty())
	})
}
