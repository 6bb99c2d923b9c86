//go:build integration

package interop_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/orca"
	"google.golang.org/grpc/tap"
	"google.golang.org/protobuf/proto"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/breaker/balancer"
	"github.com/spillway/spillway/fallback"
	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/interceptor/metrics"
	"github.com/spillway/spillway/limiter"
)

// The cases end the process when they fail, so the last subtest to start is the one at fault.
var cases = map[string]func(context.Context, testpb.TestServiceClient, ...grpc.CallOption){
	"empty_unary":                 interop.DoEmptyUnaryCall,
	"large_unary":                 interop.DoLargeUnaryCall,
	"client_streaming":            interop.DoClientStreaming,
	"server_streaming":            interop.DoServerStreaming,
	"ping_pong":                   interop.DoPingPong,
	"empty_stream":                interop.DoEmptyStream,
	"timeout_on_sleeping_server":  interop.DoTimeoutOnSleepingServer,
	"cancel_after_begin":          interop.DoCancelAfterBegin,
	"cancel_after_first_response": interop.DoCancelAfterFirstResponse,
	"custom_metadata":             interop.DoCustomMetadata,
	"status_code_and_message":     interop.DoStatusCodeAndMessage,
	"special_status_message":      interop.DoSpecialStatusMessage,
}

// A setup is how much of the kit one end has.
type setup string

const (
	bare       setup = "bare"
	defaults   setup = "defaults"
	everything setup = "everything"
)

func TestGRPCGoCases(t *testing.T) {
	for _, ends := range []struct{ client, server setup }{
		{defaults, defaults}, {everything, everything},
		{everything, defaults}, {defaults, everything},
		{everything, bare}, {bare, everything},
	} {
		for _, wire := range []string{"plaintext", "tls", "gzip", "tls+gzip"} {
			t.Run(string(ends.client)+" to "+string(ends.server)+" over "+wire, func(t *testing.T) {
				serverOpts, dialOpts := wireOptions(t, wire)
				server, address := serveCases(t, ends.server, serverOpts...)
				client, conn := dialCases(t, ends.client, address, dialOpts...)
				runCases(t, conn, ends.client != bare)

				if ends.client == everything && ends.server == everything {
					requireCredits(t, server, conn)
				}
				if client != nil {
					awaitIdleClient(t, client)
				}
				if server != nil {
					awaitIdleServer(t, server)
				}
			})
		}
	}
}

func runCases(t *testing.T, conn *grpc.ClientConn, clientHasKit bool) {
	ctx, stub := t.Context(), testpb.NewTestServiceClient(conn)
	// Twice, since a client treats a server differently once it has heard from it.
	for range 2 {
		for _, name := range slices.Sorted(maps.Keys(cases)) {
			if name == "cancel_after_begin" && !clientHasKit {
				continue // in grpc-go alone the close can overtake the cancel, and the case then fails
			}
			t.Run(name, func(*testing.T) { cases[name](ctx, stub) })
		}
	}
	t.Run("unimplemented_method", func(*testing.T) { interop.DoUnimplementedMethod(ctx, conn) })
	t.Run("unimplemented_service", func(*testing.T) { interop.DoUnimplementedService(ctx, testpb.NewUnimplementedServiceClient(conn)) })
}

// The load reports come in trailers, to a balancer of grpc-go's.
func TestGRPCGoLoadReportCases(t *testing.T) {
	for _, both := range []setup{defaults, everything} {
		t.Run(string(both), func(t *testing.T) {
			_, address := serveCases(t, both, orca.CallMetricsServerOption(nil))
			_, conn := dialCases(t, both, address,
				grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"test_backend_metrics_load_balancer": {}}]}`))
			interop.DoORCAPerRPCTest(t.Context(), testpb.NewTestServiceClient(conn))
		})
	}
}

// requireCredits shows that the cases ran with credits, and did not fall back to plain streams.
func requireCredits(t *testing.T, server *interceptor.Server, conn *grpc.ClientConn) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	stream, err := testpb.NewTestServiceClient(conn).FullDuplexCall(ctx)
	require.NoError(t, err)
	require.NoError(t, stream.Send(&testpb.StreamingOutputCallRequest{ResponseParameters: []*testpb.ResponseParameters{{Size: 1}}}))
	_, err = stream.Recv()
	require.NoError(t, err)
	assert.Positive(t, methodOf(server, "FullDuplexCall").Streams.Credited)
}

func wireOptions(t *testing.T, wire string) (server []grpc.ServerOption, dial []grpc.DialOption) {
	if strings.Contains(wire, "tls") {
		certificate, roots := selfSigned(t)
		server = append(server, grpc.Creds(credentials.NewServerTLSFromCert(&certificate)))
		dial = append(dial, grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, "")))
	}
	if strings.Contains(wire, "gzip") {
		dial = append(dial, grpc.WithDefaultCallOptions(grpc.UseCompressor(gzip.Name)))
	}
	return server, dial
}

func selfSigned(t *testing.T) (tls.Certificate, *x509.CertPool) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	leaf, err := x509.ParseCertificate(der)
	require.NoError(t, err)
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, roots
}

func serveCases(t *testing.T, s setup, opts ...grpc.ServerOption) (*interceptor.Server, string) {
	if s == bare {
		srv := grpc.NewServer(opts...)
		testpb.RegisterTestServiceServer(srv, interop.NewTestServer())
		return nil, listen(t, srv)
	}
	cfg := interceptor.ServerConfig{}
	if s == everything {
		cfg = interceptor.ServerConfig{
			Default: interceptor.ServerPolicy{Priority: limiter.High, Limit: 100, Flow: allFlow},
			Shedder: limiter.ShedderConfig{Limit: 100}, MaxStreams: 100, StreamWindow: 64 << 10,
			Priority: func(context.Context, string) limiter.Priority { return limiter.Normal },
			Trust:    func(context.Context) bool { return true },
			Tenant:   func(context.Context) string { return "tenant" },
			Tap:      func(ctx context.Context, _ *tap.Info) (context.Context, error) { return ctx, nil },
		}
	}
	cfg.Logger = quiet
	server, err := interceptor.NewServer(cfg)
	require.NoError(t, err)
	srv := grpc.NewServer(server.ServerOptions(opts...)...)
	var registrar grpc.ServiceRegistrar = srv
	if s == everything {
		registrar = server.Registrar(srv)
		report(t, metrics.Options{Server: server})
	}
	testpb.RegisterTestServiceServer(registrar, interop.NewTestServer())
	return server, listen(t, srv)
}

func dialCases(t *testing.T, s setup, address string, opts ...grpc.DialOption) (*interceptor.Client, *grpc.ClientConn) {
	if s == bare {
		return nil, dial(t, address, opts...)
	}
	cfg := interceptor.ClientConfig{}
	if s == everything {
		cfg = everyClientFeature(t)
		serviceConfig, err := balancer.ServiceConfig(retryPolicy, balancer.Config{})
		require.NoError(t, err)
		opts = append([]grpc.DialOption{grpc.WithDefaultServiceConfig(serviceConfig)}, opts...)
	}
	cfg.Logger = quiet
	client, err := interceptor.NewClient(cfg)
	require.NoError(t, err)
	if s == everything {
		report(t, metrics.Options{Client: client})
	}
	return client, dial(t, address, client.DialOptions(opts...)...)
}

func everyClientFeature(t *testing.T) interceptor.ClientConfig {
	// The key is the whole request, so the cases that ask for an error find no reply in the cache.
	cache, err := fallback.NewCache(fallback.CacheConfig[proto.Message]{
		Key: func(_ context.Context, req proto.Message) string { return "key " + fmt.Sprint(req) },
	})
	require.NoError(t, err)
	return interceptor.ClientConfig{
		Default: interceptor.ClientPolicy{
			Timeout: patience, Flow: allFlow,
			Breaker:  breaker.Config{SlowCall: patience, MaxOpenFor: time.Hour, Jitter: 0.1},
			Bulkhead: limiter.BulkheadConfig{Limit: 2, Queue: 10, MaxWait: patience},
		},
		Methods: map[string]interceptor.ClientPolicy{
			service + "/EmptyCall":           {Fallback: fallback.Reply(&testpb.Empty{})},
			service + "/UnaryCall":           {Fallback: cache},
			service + "/StreamingOutputCall": {Fallback: cache},
		},
		StreamWindow: 64 << 10,
	}
}

func report(t *testing.T, opts metrics.Options) {
	opts.MeterProvider = metric.NewMeterProvider(metric.WithReader(metric.NewManualReader()))
	_, err := metrics.Register(opts)
	require.NoError(t, err)
}
