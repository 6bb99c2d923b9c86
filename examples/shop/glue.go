package main

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/metric"

	pb "github.com/spillway/spillway/examples/shop/shoppb"
	"github.com/spillway/spillway/fallback"
	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/interceptor/metrics"
	"github.com/spillway/spillway/limiter"
)

// protect returns the policies for the calls that the shop makes and for those
// that it serves. Breakers, bulkheads and shedding need no settings.
func protect(meters metric.MeterProvider) (*interceptor.Client, *interceptor.Server, error) {
	lastGood, err := fallback.NewCache(fallback.CacheConfig[*pb.Customer]{
		Key: func(_ context.Context, customer *pb.Customer) string { return customer.GetUser() },
	})
	if err != nil {
		return nil, nil, err
	}
	client, err := interceptor.NewClient(interceptor.ClientConfig{Methods: map[string]interceptor.ClientPolicy{
		"shop.Recommender/Recommend": {Timeout: 500 * time.Millisecond, Fallback: fallback.Chain(lastGood, fallback.Reply(bestSellers))},
	}})
	if err != nil {
		return nil, nil, err
	}
	server, err := interceptor.NewServer(interceptor.ServerConfig{Methods: map[string]interceptor.ServerPolicy{
		"shop.Shop/Checkout": {Priority: limiter.Critical},
	}})
	if err != nil {
		return nil, nil, err
	}
	_, err = metrics.Register(metrics.Options{Client: client, Server: server, MeterProvider: meters})
	return client, server, err
}
