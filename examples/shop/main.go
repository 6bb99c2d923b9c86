// Shop is a service that uses most of Spillway: a product page with a cached
// fallback for each user, a checkout that outranks browsing, a price ticker, an
// upload, a chat, and metrics. The settings are in glue.go and the handlers in shop.go.
//
// Run on its own, it shows the product page before and after the recommender goes down.
package main

import (
	"context"
	"fmt"
	"log"
	"net"

	"go.opentelemetry.io/otel"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "github.com/spillway/spillway/examples/shop/shoppb"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	plaintext := grpc.WithTransportCredentials(insecure.NewCredentials())

	backend := grpc.NewServer()
	defer backend.Stop()
	pb.RegisterRecommenderServer(backend, recommender{})
	backendAddr, err := serve(backend)
	if err != nil {
		return err
	}

	s, err := newShop(otel.GetMeterProvider(), backendAddr, plaintext)
	if err != nil {
		return err
	}
	defer s.close()
	addr, err := serve(s.grpc)
	if err != nil {
		return err
	}

	conn, err := grpc.NewClient(addr, plaintext)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := browse(ctx, conn, "ada"); err != nil {
		return err
	}
	backend.Stop()
	fmt.Println("The recommender is down.")
	return browse(ctx, conn, "ada", "bob")
}

// serve starts srv on loopback and returns its address.
func serve(srv *grpc.Server) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	go func() { _ = srv.Serve(listener) }()
	return listener.Addr().String(), nil
}

func browse(ctx context.Context, conn *grpc.ClientConn, users ...string) error {
	for _, user := range users {
		page, err := pb.NewShopClient(conn).Browse(ctx, &pb.Visit{User: user, Product: "teapot"})
		if err != nil {
			return err
		}
		fmt.Printf("%s sees %q, degraded: %t\n", user, page.GetRecommended(), page.GetDegraded())
	}
	return nil
}

// recommender is a plain gRPC service.
type recommender struct {
	pb.UnimplementedRecommenderServer
}

func (recommender) Recommend(_ context.Context, customer *pb.Customer) (*pb.Products, error) {
	return &pb.Products{Names: []string{"tea for " + customer.GetUser()}}, nil
}
