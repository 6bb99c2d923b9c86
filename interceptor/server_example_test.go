package interceptor_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/limiter"
)

// stuckService reports each call as it starts, and never finishes one.
type stuckService struct {
	testpb.UnimplementedTestServiceServer
	started chan struct{}
}

func (s stuckService) EmptyCall(ctx context.Context, _ *testpb.Empty) (*testpb.Empty, error) {
	s.started <- struct{}{}
	<-ctx.Done()
	return nil, ctx.Err()
}

// A server sheds a call that it has no room for. The zero config finds its own
// limits; this one is fixed so that the second call meets it.
func ExampleNewServer() {
	server, err := interceptor.NewServer(interceptor.ServerConfig{
		Shedder: limiter.ShedderConfig{Limit: 1, MaxWait: time.Millisecond},
		Logger:  slog.New(slog.DiscardHandler),
	})
	if err != nil {
		panic(err)
	}
	server.Listen(interceptor.Listener{OnEvent: func(e interceptor.Event) {
		if e.To == interceptor.StateShedding {
			fmt.Println("shedding", e.Method)
		}
	}})
	srv := grpc.NewServer(server.ServerOptions()...)
	defer srv.Stop()
	service := stuckService{started: make(chan struct{})}
	testpb.RegisterTestServiceServer(srv, service)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	go func() { _ = srv.Serve(listener) }()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		panic(err)
	}
	defer conn.Close()

	stub := testpb.NewTestServiceClient(conn)
	go func() { _, _ = stub.EmptyCall(context.Background(), &testpb.Empty{}) }()
	<-service.started
	_, err = stub.EmptyCall(context.Background(), &testpb.Empty{})
	fmt.Println(status.Code(err))
	// Output:
	// shedding /grpc.testing.TestService/EmptyCall
	// Unavailable
}
