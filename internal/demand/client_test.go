package demand_test

import (
	"context"
	"io"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/internal/credit"
	"github.com/spillway/spillway/internal/demand"
)

// retriable is a stream that, like grpc's, may be retried until its context is asked for.
type retriable struct {
	grpc.ClientStream
	result    error
	committed bool
}

func (s *retriable) SendMsg(any) error { return s.result }

func (s *retriable) Context() context.Context {
	s.committed = true
	return context.Background()
}

func open(t *testing.T, inner grpc.ClientStream) grpc.ClientStream {
	stream, err := demand.Open(t.Context(), demand.Settings{Meter: &demand.Meter{}}, nil, credit.Dial{
		Desc: &grpc.StreamDesc{ClientStreams: true},
		Streamer: func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, ...grpc.CallOption) (grpc.ClientStream, error) {
			return inner, nil
		},
	})
	require.NoError(t, err)
	return stream
}

func TestAStreamIsNotRetriedOnceItsSenderHasBeenToldToStop(t *testing.T) {
	inner := &retriable{}
	stream := open(t, inner)
	require.NoError(t, stream.SendMsg(nil))
	assert.False(t, inner.committed)

	inner.result = io.EOF
	require.Equal(t, io.EOF, stream.SendMsg(nil))
	assert.True(t, inner.committed)
}

// failedReplay is a stream that, like grpc's, first blames a failed retry on io.EOF.
type failedReplay struct {
	grpc.ClientStream
	asked bool
}

func (s *failedReplay) RecvMsg(any) error {
	if !s.asked {
		s.asked = true
		return io.EOF
	}
	return status.Error(codes.DataLoss, "")
}

func TestAFailedRetryIsNoCleanEnd(t *testing.T) {
	assert.Equal(t, codes.DataLoss, status.Code(open(t, &failedReplay{}).RecvMsg(nil)))
}

// lostReplay is a stream whose retry failed before its transport had closed it.
// Like grpc's, it ends with io.EOF and no status, and a second read never returns.
type lostReplay struct {
	grpc.ClientStream
	finish func(error)
	asked  bool
}

func (*lostReplay) Header() (metadata.MD, error) { return nil, io.EOF }
func (*lostReplay) Trailer() metadata.MD         { return nil }

func (s *lostReplay) RecvMsg(any) error {
	if s.asked {
		select {}
	}
	s.asked = true
	s.finish(nil)
	return io.EOF
}

func TestARetryThatIsLostWithNoStatusDoesNotHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stream, err := demand.Open(t.Context(), demand.Settings{Meter: &demand.Meter{}}, nil, credit.Dial{
			Desc: &grpc.StreamDesc{ClientStreams: true},
			Streamer: func(_ context.Context, _ *grpc.StreamDesc, _ *grpc.ClientConn, _ string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
				finish, ok := opts[0].(grpc.OnFinishCallOption)
				require.True(t, ok)
				return &lostReplay{finish: finish.OnFinish}, nil
			},
		})
		require.NoError(t, err)
		assert.Equal(t, codes.Unavailable, status.Code(stream.RecvMsg(nil)))
	})
}
