package main

import (
	"context"
	"io"
	"time"

	"go.opentelemetry.io/otel/metric"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	pb "github.com/spillway/spillway/examples/shop/shoppb"
	"github.com/spillway/spillway/fallback"
	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/interceptor/flow"
	"github.com/spillway/spillway/limiter/backpressure"
)

var bestSellers = &pb.Products{Names: []string{"kettle", "toaster"}}

// shop is the Shop service.
type shop struct {
	pb.UnimplementedShopServer
	grpc        *grpc.Server
	recommender *grpc.ClientConn
	database    chan struct{} // its connections in use
	photos      io.Writer
	prices      backpressure.Broadcast[*pb.Price]
	room        backpressure.Broadcast[*pb.Line]
}

// newShop returns a shop that is ready to serve, and dials the recommender with opts.
func newShop(meters metric.MeterProvider, recommender string, opts ...grpc.DialOption) (*shop, error) {
	client, server, err := protect(meters)
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient(recommender, client.DialOptions(opts...)...)
	if err != nil {
		return nil, err
	}
	s := &shop{recommender: conn, database: make(chan struct{}, 10), photos: io.Discard}
	s.grpc = grpc.NewServer(server.ServerOptions()...)
	pb.RegisterShopServer(s.grpc, s)
	return s, nil
}

func (s *shop) close() {
	s.grpc.Stop()
	_ = s.recommender.Close()
}

// Browse shows the user's last recommendations, or else the best sellers,
// while the recommender is failing.
func (s *shop) Browse(ctx context.Context, visit *pb.Visit) (*pb.Page, error) {
	if err := s.query(ctx); err != nil {
		return nil, err
	}
	var info fallback.Info
	customer := &pb.Customer{User: visit.GetUser()}
	products, err := pb.NewRecommenderClient(s.recommender).Recommend(ctx, customer, interceptor.Degraded(&info))
	if err != nil {
		return nil, err
	}
	return &pb.Page{Product: visit.GetProduct(), Recommended: products.GetNames(), Degraded: info.Degraded()}, nil
}

// Checkout competes with Browse for the database.
func (s *shop) Checkout(ctx context.Context, visit *pb.Visit) (*pb.Receipt, error) {
	if err := s.query(ctx); err != nil {
		return nil, err
	}
	return &pb.Receipt{Product: visit.GetProduct()}, nil
}

// Ticker keeps only the latest price of each product for a customer who is behind.
func (s *shop) Ticker(_ *pb.TickerRequest, stream grpc.ServerStreamingServer[pb.Price]) error {
	return flow.Send(stream, s.prices.ConflateBy(stream.Context(), (*pb.Price).GetProduct, backpressure.Config{}))
}

// Upload loses nothing: the sender waits when storage is over 1 MiB behind.
func (s *shop) Upload(stream grpc.ClientStreamingServer[pb.Chunk, pb.Stored]) error {
	var size int64
	for chunk, err := range flow.From(stream).Buffer(backpressure.Config{Bytes: 1 << 20}).All() {
		if err != nil {
			return err
		}
		n, err := s.photos.Write(chunk.GetData())
		if err != nil {
			return err
		}
		size += int64(n)
	}
	return stream.SendAndClose(&pb.Stored{Size: size})
}

// Chat ends the call of a member who falls too far behind, so that nobody else waits.
func (s *shop) Chat(stream grpc.BidiStreamingServer[pb.Line, pb.Line]) error {
	heard := s.room.Buffer(stream.Context(), backpressure.Config{Overflow: backpressure.Fail})
	go func() {
		for line, err := stream.Recv(); err == nil; line, err = stream.Recv() {
			s.room.Publish(line)
		}
	}()
	return flow.Send(stream, heard)
}

func (s *shop) setPrice(product string, cents int32) {
	s.prices.Publish(&pb.Price{Product: product, Cents: cents})
}

// query stands for a database: ten connections and 10 ms a query, so 1,000 queries a second.
func (s *shop) query(ctx context.Context) error {
	select {
	case s.database <- struct{}{}:
		time.Sleep(10 * time.Millisecond)
		<-s.database
		return nil
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}
