package flow_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/interceptor"
)

// In grpc-go a close can overtake a cancel, and the handler then takes half an
// upload for the whole. Here the cancel never arrives, so the close always would.
func TestACancelledUploadNeverEndsWell(t *testing.T) {
	for name, cfg := range map[string]*interceptor.FlowConfig{"local": local, "credits": credits} {
		for _, kind := range []grpc.StreamDesc{upload, chat} {
			t.Run(name+"/"+kind.StreamName, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := &rig{t: t}
					ended := make(chan error, 1)
					r.handler.Store(new(func(s *serverStream) (err error) {
						for err == nil {
							_, err = s.Recv()
						}
						ended <- err
						return err
					}))
					onWire, deliverCancel := context.WithCancel(t.Context())
					defer deliverCancel()
					delay := grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
						ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
						context.AfterFunc(onWire, cancel)
						return open(ctx, desc, cc, method, opts...)
					})
					conn := both(cfg).serve(r).Dial(t, append(both(cfg).dial(r), delay)...)

					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					stream, err := conn.NewStream(ctx, &kind, "/test.Flow/"+kind.StreamName)
					require.NoError(t, err)
					require.NoError(t, stream.SendMsg(numbered(0, 4)))
					cancel()
					require.NoError(t, stream.CloseSend())
					synctest.Wait()
					deliverCancel()
					assert.Equal(t, codes.Canceled, status.Code(<-ended))
				})
			})
		}
	}
}
