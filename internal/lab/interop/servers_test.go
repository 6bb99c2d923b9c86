//go:build integration

package interop_test

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/protobuf/proto"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/interceptor/flow"
)

// A server that knows nothing of credits gets the call's own messages and no
// others: the scripts fail a call on a message with no content.
func TestCreditsOnAgainstOtherServers(t *testing.T) {
	for name, script := range scripts {
		t.Run(name, func(t *testing.T) {
			address := script.serve(t)
			connect := func(t *testing.T) testpb.TestServiceClient {
				client, err := interceptor.NewClient(interceptor.ClientConfig{Default: interceptor.ClientPolicy{Flow: allFlow}, Logger: quiet})
				require.NoError(t, err)
				t.Cleanup(func() { awaitIdleClient(t, client) })
				return testpb.NewTestServiceClient(dial(t, address, client.DialOptions()...))
			}
			for _, c := range []string{
				"large_unary", "client_streaming", "server_streaming", "ping_pong", "empty_stream", "cancel_after_first_response",
			} {
				t.Run(c, func(t *testing.T) {
					stub := connect(t)
					cases[c](t.Context(), stub) // this call offers credits
					cases[c](t.Context(), stub) // and this one knows better
				})
			}
			t.Run("demand", func(t *testing.T) { checkDemand(t, connect(t)) })
		})
	}
}

// checkDemand shows that a caller who asks for one message at a time gets them all.
func checkDemand(t *testing.T, stub testpb.TestServiceClient) {
	download := exchanges()["StreamingOutputCall"]
	stream, err := stub.StreamingOutputCall(t.Context(), download.requests[0].(*testpb.StreamingOutputCallRequest))
	require.NoError(t, err)
	replies := flow.From(stream).Subscribe()
	for i, want := range download.replies {
		replies.Request(1)
		got, err := replies.Next()
		require.NoError(t, err)
		require.True(t, proto.Equal(want, got), "reply %d", i)
	}
	replies.Request(1)
	_, err = replies.Next()
	assert.Equal(t, io.EOF, err)
}
