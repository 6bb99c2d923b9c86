//go:build integration

package interop_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/limiter"
)

// protected is grpc-go's test server behind the kit.
type protected struct {
	*interceptor.Server
	address string

	mu    sync.Mutex
	seen  []attempt
	onEnd func(attempts int)
}

type attempt struct {
	began, ended time.Time
	pushback     time.Duration
}

func newProtected(t *testing.T, cfg interceptor.ServerConfig) *protected {
	cfg.Logger = quiet
	server, err := interceptor.NewServer(cfg)
	require.NoError(t, err)
	s := &protected{Server: server}
	srv := grpc.NewServer(append(server.ServerOptions(
		grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, info *grpc.UnaryServerInfo, next grpc.UnaryHandler) (reply any, err error) {
			defer s.note(ctx, info.FullMethod, time.Now(), &err)
			return next(ctx, req)
		}),
		grpc.ChainStreamInterceptor(func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) (err error) {
			defer s.note(stream.Context(), info.FullMethod, time.Now(), &err)
			return next(srv, stream)
		})),
		// Inside the shedder.
		grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
			linger(ctx)
			return next(ctx, req)
		}),
		grpc.ChainStreamInterceptor(func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
			linger(stream.Context())
			return next(srv, stream)
		}),
	)...)
	testpb.RegisterTestServiceServer(server.Registrar(srv), interop.NewTestServer())
	reflection.Register(srv)
	s.address = listen(t, srv)
	return s
}

// lingerKey is the header of a call that holds its permit until it is cancelled.
const lingerKey = "linger"

func lingers(ctx context.Context) bool {
	return metadata.ValueFromIncomingContext(ctx, lingerKey) != nil
}

func linger(ctx context.Context) {
	if lingers(ctx) {
		<-ctx.Done()
	}
}

// newFull returns a server with room for one call to method, which is taken.
func newFull(t *testing.T, method string) *protected {
	s := newProtected(t, interceptor.ServerConfig{
		Shedder: limiter.ShedderConfig{MaxWait: 100 * time.Millisecond},
		Methods: map[string]interceptor.ServerPolicy{service + "/" + method: {Limit: 1, Flow: allFlow}},
	})
	ctx, conn := metadata.AppendToOutgoingContext(t.Context(), lingerKey, "yes"), dial(t, s.address)
	go conn.Invoke(ctx, "/"+service+"/"+method, &testpb.Empty{}, &testpb.Empty{}) //nolint:errcheck // It ends cancelled.
	require.Eventually(t, func() bool { return methodOf(s.Server, method).Route.InFlight == 1 }, patience, time.Millisecond)
	return s
}

// freeAfter makes room once so many calls have been shed.
func (s *protected) freeAfter(t *testing.T, sheds int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onEnd = func(attempts int) {
		if attempts == sheds {
			assert.NoError(t, s.Update(interceptor.ServerConfig{Logger: quiet}))
		}
	}
}

func (s *protected) note(ctx context.Context, method string, began time.Time, err *error) {
	if lingers(ctx) || !strings.HasPrefix(method, "/"+service) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	a := attempt{began: began, ended: time.Now()}
	if shed, ok := errors.AsType[*interceptor.Refusal](*err); ok {
		a.pushback = shed.RetryAfter
	}
	if s.seen = append(s.seen, a); s.onEnd != nil {
		s.onEnd(len(s.seen))
	}
}

func (s *protected) attempts() []attempt {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.seen)
}
