package flow_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/recovery"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/retry"
	"github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/validator"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/interceptor/flow"
)

// The validator also refuses an empty message, so it would trip over a frame.
func TestTheValidatorCanRefuseEveryRealMessage(t *testing.T) {
	for name, option := range map[string]grpc.ServerOption{
		"chained":     grpc.ChainStreamInterceptor(validator.StreamServerInterceptor()),
		"not chained": grpc.StreamInterceptor(validator.StreamServerInterceptor()),
	} {
		s := both(credits)
		s.serverOptions = []grpc.ServerOption{option}
		t.Run(name, func(t *testing.T) {
			inEachKind(t, func(t *testing.T, kind grpc.StreamDesc) {
				r := s.start(t)
				var seen []int
				r.handle(func(stream *serverStream) (err error) {
					if kind.ServerStreams {
						// Waiting for credit reads past the client's messages.
						_ = (&flood{last: 100}).run(stream)
					}
					seen, err = readAll(stream)
					return err
				})
				raw, err := r.conn.NewStream(t.Context(), &kind, "/test.Flow/"+kind.StreamName)
				require.NoError(t, err)
				stream, want := &clientStream{ClientStream: raw}, upTo(unlucky-1)
				if kind.ClientStreams {
					require.NoError(t, (&flood{last: unlucky}).run(stream))
				} else {
					require.NoError(t, stream.Send(numbered(unlucky, 0)))
					want = nil
				}
				require.NoError(t, stream.CloseSend())
				_, err = readAll(stream)
				assert.Equal(t, codes.InvalidArgument, status.Code(err))
				synctest.Wait()
				assert.Equal(t, want, seen)
			})
		})
	}
}

func TestAChainedValidatorKeepsCreditsExact(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := both(credits)
		s.serverOptions = []grpc.ServerOption{grpc.ChainStreamInterceptor(validator.StreamServerInterceptor())}
		requireRest(t, s.start(t).requireExact(directions[0], 10))
	})
}

// spy counts the real messages that pass an interceptor, and anything else.
type spy struct{ real, other atomic.Int64 }

func (s *spy) see(m any, err error) error {
	if m, ok := m.(*message); err == nil && ok && m.number() > 0 {
		s.real.Add(1)
	} else if err == nil {
		s.other.Add(1)
	}
	return err
}

type spiedServer struct {
	grpc.ServerStream
	*spy
}

func (s spiedServer) SendMsg(m any) error { return s.see(m, s.ServerStream.SendMsg(m)) }
func (s spiedServer) RecvMsg(m any) error { return s.see(m, s.ServerStream.RecvMsg(m)) }

type spiedClient struct {
	grpc.ClientStream
	*spy
}

func (s spiedClient) SendMsg(m any) error { return s.see(m, s.ClientStream.SendMsg(m)) }
func (s spiedClient) RecvMsg(m any) error { return s.see(m, s.ClientStream.RecvMsg(m)) }

func TestInterceptorsSeeEveryRealMessageAndNoFrame(t *testing.T) {
	for name, chained := range map[string]bool{"chained": true, "not chained": false} {
		t.Run(name, func(t *testing.T) {
			inEachKind(t, func(t *testing.T, kind grpc.StreamDesc) {
				var atClient, atServer spy
				onClient := func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
					stream, err := next(ctx, desc, cc, method, opts...)
					return spiedClient{stream, &atClient}, err
				}
				onServer := func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, next grpc.StreamHandler) error {
					if chained {
						assert.Equal(t, kind.ClientStreams, info.IsClientStream)
					}
					return next(srv, spiedServer{stream, &atServer})
				}
				s := both(credits)
				s.dialOptions, s.serverOptions = []grpc.DialOption{grpc.WithStreamInterceptor(onClient)}, []grpc.ServerOption{grpc.StreamInterceptor(onServer)}
				if chained {
					s.dialOptions, s.serverOptions = []grpc.DialOption{grpc.WithChainStreamInterceptor(onClient)}, []grpc.ServerOption{grpc.ChainStreamInterceptor(onServer)}
				}
				r := s.start(t)
				r.roundTrip(t.Context(), kind)

				events, want := r.flowEvents(), int64(41)
				if kind.ClientStreams && kind.ServerStreams {
					want = 80
				}
				assert.Equal(t, [4]int64{want, 0, want, 0}, [4]int64{atClient.real.Load(), atClient.other.Load(), atServer.real.Load(), atServer.other.Load()})
				if chained {
					assert.Empty(t, events)
				} else {
					require.NotEmpty(t, events)
					assert.Contains(t, events[0].Why, "ChainStreamInterceptor")
				}
			})
		})
	}
}

func TestCancelReachesACallThatAnInterceptorRetried(t *testing.T) {
	for name, leave := range map[string]func(receiver){
		"Messages": func(stream receiver) { flow.Messages(stream)(func(*message, error) bool { return false }) },
		"From": func(stream receiver) {
			flow.From(stream).Conflate().All()(func(*message, error) bool { return false })
		},
	} {
		t.Run(name, bubble(func(t *testing.T) {
			s := both(credits)
			s.dialOptions = []grpc.DialOption{grpc.WithChainStreamInterceptor(retry.StreamClientInterceptor(retry.WithMax(2)))}
			var failed atomic.Bool
			stream, result := s.start(t).connect(directions[0], func(stream sender) error {
				if !failed.Swap(true) {
					return status.Error(codes.Unavailable, "once")
				}
				for ; ; time.Sleep(time.Second) {
					if err := stream.Send(numbered(1, 0)); err != nil {
						return err
					}
				}
			})
			require.Equal(t, codes.Unavailable, status.Code(<-result))
			leave(stream)
			assert.Equal(t, codes.Canceled, status.Code(<-result))
		}))
	}
}

func TestAHandlersPanicCanBeRecovered(t *testing.T) {
	inEachKind(t, func(t *testing.T, kind grpc.StreamDesc) {
		s := both(credits)
		s.serverOptions = []grpc.ServerOption{grpc.ChainStreamInterceptor(recovery.StreamServerInterceptor())}
		r := s.start(t)
		r.handle(func(*serverStream) error { panic("boom") })
		_, err := r.open(t.Context(), kind).Recv()
		assert.ErrorContains(t, err, "boom")
		assert.Zero(t, r.serverStats().Open+r.clientStats().Open)
	})
}
