package flow_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/spillway/spillway/interceptor"
)

// distantStream takes a second to send anything.
type distantStream struct{ grpc.ClientStream }

func (s distantStream) SendMsg(m any) error {
	time.Sleep(time.Second)
	return s.ClientStream.SendMsg(m)
}

func TestAnEmptyStreamKeepsItsHeadersPastTheStallTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ends := &rig{t: t}, both(&interceptor.FlowConfig{Credits: interceptor.CreditsOn, StallTimeout: time.Millisecond})
		ends.client = credits
		r.handler.Store(new(func(s *serverStream) error { return s.SetHeader(metadata.Pairs("rows", "0")) }))
		distant := grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			stream, err := open(ctx, desc, cc, method, opts...)
			return distantStream{stream}, err
		})
		conn := ends.serve(r).Dial(t, append(ends.dial(r), distant)...)

		var header metadata.MD
		stream, err := conn.NewStream(t.Context(), &download, "/test.Flow/Download", grpc.Header(&header))
		require.NoError(t, err)
		require.NoError(t, stream.SendMsg(&message{}))
		require.Equal(t, io.EOF, stream.RecvMsg(&message{}))
		assert.Equal(t, []string{"0"}, header["rows"])
		time.Sleep(time.Minute) // for the grant that is still on its way
	})
}
