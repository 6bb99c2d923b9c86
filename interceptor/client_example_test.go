package interceptor_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/fallback"
	"github.com/spillway/spillway/interceptor"
)

// A fallback answers while the breaker is open, here because it is forced to be.
func ExampleNewClient() {
	client, err := interceptor.NewClient(interceptor.ClientConfig{
		Methods: map[string]interceptor.ClientPolicy{
			"grpc.testing.TestService/UnaryCall": {Fallback: fallback.Reply(&testpb.SimpleResponse{Username: "guest"})},
		},
		Overrides: []interceptor.Override{{Method: "grpc.testing.TestService", Action: interceptor.ForceOpen}},
		Logger:    slog.New(slog.DiscardHandler),
	})
	if err != nil {
		panic(err)
	}
	conn, err := grpc.NewClient("localhost:50051", client.DialOptions(grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		panic(err)
	}
	defer conn.Close()

	var info fallback.Info
	reply, err := testpb.NewTestServiceClient(conn).UnaryCall(context.Background(), &testpb.SimpleRequest{}, interceptor.Degraded(&info))
	fmt.Println(reply.GetUsername(), err)
	fmt.Println(info.Source, errors.Is(info.Cause, breaker.ErrOpen))
	// Output:
	// guest <nil>
	// reply true
}
