//go:build integration

package interop_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/spillway/spillway/interceptor"
)

// An exchange is a call to grpc-go's test server, and its answer.
type exchange struct{ requests, replies []proto.Message }

// exchanges has one of each kind. Each stream is longer than any first grant of credit.
func exchanges() map[string]exchange {
	body := func(size int) *testpb.Payload { return &testpb.Payload{Body: make([]byte, size)} }
	var (
		download, upload, chat exchange
		sizes                  []*testpb.ResponseParameters
		total                  int32
	)
	for size := 1; size <= 300; size++ {
		sizes, total = append(sizes, &testpb.ResponseParameters{Size: int32(size)}), total+int32(size)
		download.replies = append(download.replies, &testpb.StreamingOutputCallResponse{Payload: body(size)})
		upload.requests = append(upload.requests, &testpb.StreamingInputCallRequest{Payload: body(size)})
		chat.requests = append(chat.requests, &testpb.StreamingOutputCallRequest{ResponseParameters: sizes[size-1:]})
	}
	download.requests = []proto.Message{&testpb.StreamingOutputCallRequest{ResponseParameters: sizes}}
	upload.replies = []proto.Message{&testpb.StreamingInputCallResponse{AggregatedPayloadSize: total}}
	chat.replies = download.replies
	return map[string]exchange{
		"UnaryCall": {
			[]proto.Message{&testpb.SimpleRequest{ResponseSize: 100_000, Payload: body(100_000)}},
			[]proto.Message{&testpb.SimpleResponse{Payload: body(100_000)}},
		},
		"StreamingOutputCall": download, "StreamingInputCall": upload, "FullDuplexCall": chat,
	}
}

func (e exchange) check(t *testing.T, got result) {
	require.Equal(t, "OK", got.Code, got.Message)
	require.Len(t, got.Replies, len(e.replies))
	for i, want := range e.replies {
		reply := want.ProtoReflect().New().Interface()
		require.NoError(t, protojson.Unmarshal(got.Replies[i], reply))
		require.True(t, proto.Equal(want, reply), "reply %d is %s", i, got.Replies[i])
	}
}

// forEachCall runs test for each caller and each kind of call.
func forEachCall[C caller](t *testing.T, callers map[string]C, test func(t *testing.T, c C, method string, e exchange)) {
	for name, c := range callers {
		for method, e := range exchanges() {
			t.Run(name+"/"+method, func(t *testing.T) { test(t, c, method, e) })
		}
	}
}

var allCallers = map[string]caller{"grpcurl": grpcurl{}, "node": scripts["node"], "python": scripts["python"]}

func TestOtherClientsAreServed(t *testing.T) {
	for name, flow := range map[string]interceptor.FlowConfig{"defaults": {}, "credits on": allFlow} {
		t.Run(name, func(t *testing.T) {
			s := newProtected(t, interceptor.ServerConfig{Default: interceptor.ServerPolicy{Flow: flow}})
			forEachCall(t, allCallers, func(t *testing.T, c caller, method string, e exchange) {
				e.check(t, c.call(t, s.address, method, "{}", e.requests))
			})
			awaitIdleServer(t, s.Server)
		})
	}
}

func TestAShedReadsAsUnavailable(t *testing.T) {
	forEachCall(t, allCallers, func(t *testing.T, c caller, method string, e exchange) {
		s := newFull(t, method)
		got := c.call(t, s.address, method, "{}", e.requests)
		assert.Equal(t, "UNAVAILABLE", got.Code)
		assert.Contains(t, got.Message, "server is overloaded")
		assert.Contains(t, got.Message, "retry in "+got.Pushback+"ms")
		assert.Empty(t, got.Replies)
	})
}

func TestPushbackIsObeyed(t *testing.T) {
	forEachCall(t, scripts, func(t *testing.T, c script, method string, e exchange) {
		s := newFull(t, method)
		s.freeAfter(t, 2)
		e.check(t, c.call(t, s.address, method, retryPolicy, e.requests))

		attempts := s.attempts()
		require.Len(t, attempts, 3, "two sheds, and the call that was served")
		for i, shed := range attempts[:2] {
			require.Positive(t, shed.pushback)
			// Timers in those runtimes count whole milliseconds, from a cached time.
			assert.GreaterOrEqual(t, attempts[i+1].began.Sub(shed.ended), shed.pushback*3/4)
		}
	})
}
