package flow_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/test/bufconn"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/interceptor/flow"
)

// counter streams 1, 2, 3, ... and makes each number only when it is wanted.
type counter struct {
	pb.UnimplementedTestServiceServer
	made chan int
}

func (c counter) StreamingOutputCall(_ *pb.StreamingOutputCallRequest, stream grpc.ServerStreamingServer[pb.StreamingOutputCallResponse]) error {
	n := 0
	for flow.AwaitDemand(stream) == nil {
		n++
		if stream.Send(&pb.StreamingOutputCallResponse{Payload: &pb.Payload{Body: fmt.Append(nil, n)}}) != nil {
			break
		}
	}
	c.made <- n
	return nil
}

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// connect returns a client of a counter, with credits at both ends.
func connect() (client pb.TestServiceClient, made <-chan int, stop func()) {
	withCredits := interceptor.FlowConfig{Credits: interceptor.CreditsOn}
	listener, service := bufconn.Listen(1<<16), counter{made: make(chan int, 1)}

	server := must(interceptor.NewServer(interceptor.ServerConfig{Default: interceptor.ServerPolicy{Flow: withCredits}}))
	srv := grpc.NewServer(server.ServerOptions()...)
	pb.RegisterTestServiceServer(server.Registrar(srv), service)
	go srv.Serve(listener) //nolint:errcheck // It returns when the server stops.

	kit := must(interceptor.NewClient(interceptor.ClientConfig{Default: interceptor.ClientPolicy{Flow: withCredits}}))
	conn := must(grpc.NewClient("passthrough:///counter", kit.DialOptions(
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
	)...))
	return pb.NewTestServiceClient(conn), service.made, func() { _ = conn.Close(); srv.Stop() }
}

func Example() {
	client, _, stop := connect()
	defer stop()

	stream := must(client.StreamingOutputCall(context.Background(), &pb.StreamingOutputCallRequest{}))
	for m, err := range flow.Messages(stream) {
		if err != nil || string(m.GetPayload().GetBody()) == "3" {
			break // cancels the call
		}
		fmt.Printf("%s\n", m.GetPayload().GetBody())
	}
	// Output:
	// 1
	// 2
}

func ExampleFrom() {
	client, made, stop := connect()
	defer stop()

	stream := must(client.StreamingOutputCall(context.Background(), &pb.StreamingOutputCallRequest{}))
	sub := flow.From(stream).Subscribe()
	sub.Request(2)
	for range 2 {
		fmt.Printf("%s\n", must(sub.Next()).GetPayload().GetBody())
	}
	sub.Cancel()
	fmt.Println("the server made", <-made)
	// Output:
	// 1
	// 2
	// the server made 2
}
