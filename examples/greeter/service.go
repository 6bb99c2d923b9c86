package main

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/spillway/spillway/examples/greeter/greeterpb"
)

const (
	translateTime = 20 * time.Millisecond // when the translator is well
	countEvery    = 10 * time.Millisecond

	manyTranslators = 1000 // so that none is ever waited for
)

// greeter is an ordinary gRPC service. It knows nothing of Spillway.
type greeter struct {
	pb.UnimplementedGreeterServer

	translators chan struct{} // holds a token for each one at work
	fault       atomic.Pointer[fault]

	hellos atomic.Int64 // calls of SayHello that reached the handler
	sent   atomic.Int64 // numbers that Count has sent
}

// A fault is what is wrong with the translators. The zero fault is nothing.
type fault struct {
	delay    time.Duration
	failRate float64
}

func newGreeter(translators int) *greeter {
	g := &greeter{translators: make(chan struct{}, translators)}
	g.inject(fault{})
	return g
}

func (g *greeter) inject(f fault) { g.fault.Store(&f) }

func (g *greeter) SayHello(ctx context.Context, person *pb.Person) (*pb.Greeting, error) {
	words := []string{"Bonjour", "Hola", "Ciao", "Hallo", "Ahoj", "Jambo", "Aloha"}
	word := words[g.hellos.Add(1)%int64(len(words))]
	if err := g.translate(ctx); err != nil {
		return nil, err
	}
	return &pb.Greeting{Text: word + ", " + person.GetName() + "!"}, nil
}

// translate stands for a database or another service: a call waits for its
// turn, and work that has begun runs to its end.
func (g *greeter) translate(ctx context.Context) error {
	f := g.fault.Load()
	if err := sleep(ctx, f.delay); err != nil {
		return status.FromContextError(err).Err()
	}
	if rand.Float64() < f.failRate {
		return status.Error(codes.Unavailable, "the translator is out")
	}
	select {
	case g.translators <- struct{}{}:
		time.Sleep(translateTime)
		<-g.translators
		return nil
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

func (*greeter) SayGoodbye(_ context.Context, person *pb.Person) (*pb.Greeting, error) {
	return &pb.Greeting{Text: "Goodbye, " + person.GetName() + "!"}, nil
}

func (g *greeter) Count(req *pb.CountRequest, stream grpc.ServerStreamingServer[pb.Number]) error {
	due := time.Now()
	for n := range req.GetUpTo() {
		// Time lost to a slow consumer is not made up for.
		wait := max(0, time.Until(due.Add(countEvery)))
		due = time.Now().Add(wait)
		time.Sleep(wait)
		if err := stream.Send(&pb.Number{Value: n + 1, Time: timestamppb.Now()}); err != nil {
			return err
		}
		g.sent.Add(1)
	}
	return nil
}

// sleep waits for d, or returns the context's error if that ends first.
func sleep(ctx context.Context, d time.Duration) error {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
