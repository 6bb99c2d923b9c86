package main

// This file is all that a client needs. Copy it.

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/spillway/spillway/breaker"
	pb "github.com/spillway/spillway/examples/greeter/greeterpb"
	"github.com/spillway/spillway/fallback"
	"github.com/spillway/spillway/interceptor"
)

// newClientKit gives SayHello a timeout and a fallback, and sends the demand for
// Count over the wire. Every method has a breaker, a bulkhead and a throttle
// without asking.
func newClientKit() (*interceptor.Client, error) {
	return interceptor.NewClient(interceptor.ClientConfig{
		Methods: map[string]interceptor.ClientPolicy{
			"greeter.Greeter/SayHello": {
				Timeout:  250 * time.Millisecond,
				Breaker:  breaker.Config{OpenFor: 3 * time.Second}, // short, for the show
				Fallback: fallback.Func(plainHello),
			},
			"greeter.Greeter/Count": {Flow: interceptor.FlowConfig{Credits: interceptor.CreditsOn}},
		},
	})
}

func plainHello(_ context.Context, person *pb.Person, _ error) (*pb.Greeting, error) {
	return &pb.Greeting{Text: "Hi, " + person.GetName() + "."}, nil
}

func dial(kit *interceptor.Client, target string, opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	opts = append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))
	return grpc.NewClient(target, kit.DialOptions(opts...)...)
}
