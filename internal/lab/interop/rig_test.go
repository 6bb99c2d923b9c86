//go:build integration

package interop_test

import (
	"log/slog"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/spillway/spillway/interceptor"
)

const (
	service = "grpc.testing.TestService"
	// patience bounds every wait. These tests run on the wall clock, so they ask
	// only what a slow machine cannot change.
	patience = 5 * time.Minute
	// retryPolicy backs off for far less than a pushback, so a gap between attempts shows which was obeyed.
	retryPolicy = `{"methodConfig": [{"name": [{"service": "` + service + `"}], "retryPolicy": {"maxAttempts": 3,
		"initialBackoff": "0.001s", "maxBackoff": "0.001s", "backoffMultiplier": 1, "retryableStatusCodes": ["UNAVAILABLE"]}}]}`
)

var (
	quiet   = slog.New(slog.DiscardHandler)
	allFlow = interceptor.FlowConfig{Credits: interceptor.CreditsOn, PrefetchBytes: 32 << 10, StallTimeout: patience}
)

// listen serves srv on loopback until the test ends, and returns its address.
func listen(t *testing.T, srv *grpc.Server) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go srv.Serve(l) //nolint:errcheck // It returns when the server stops.
	t.Cleanup(srv.Stop)
	return l.Addr().String()
}

func dial(t *testing.T, address string, opts ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+address,
		append([]grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func methodOf(server *interceptor.Server, name string) interceptor.ServerMethodSnapshot {
	for _, m := range server.Snapshot().Methods {
		if m.Method == "/"+service+"/"+name {
			return m
		}
	}
	return interceptor.ServerMethodSnapshot{}
}

// awaitIdleClient waits until no permit is held. No call may have been refused or substituted.
func awaitIdleClient(t *testing.T, client *interceptor.Client) {
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		methods := client.Snapshot().Methods
		assert.NotEmpty(t, methods)
		for _, m := range methods {
			assert.Zero(t, m.Bulkhead.InFlight, m.Method)
			assert.Zero(t, m.Streams, m.Method)
			assert.Empty(t, m.Refused, m.Method)
			assert.Zero(t, m.Degraded, m.Method)
		}
	}, time.Minute, time.Millisecond)
}

// awaitIdleServer waits until no permit is held.
func awaitIdleServer(t *testing.T, server *interceptor.Server) {
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		methods := server.Snapshot().Methods
		assert.NotEmpty(t, methods)
		for _, m := range methods {
			assert.Zero(t, m.Route.InFlight, m.Method)
			assert.Zero(t, m.Streams, m.Method)
		}
	}, time.Minute, time.Millisecond)
}
