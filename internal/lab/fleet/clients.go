package fleet

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	_ "google.golang.org/grpc/xds" // registers outlier detection

	_ "github.com/spillway/spillway/breaker/balancer" // registers "spillway"
	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/internal/lab/load"
)

// The balancers, as fields of a service config.
const (
	roundRobin = `"loadBalancingConfig": [{"round_robin": {}}]`
	spillway   = `"loadBalancingConfig": [{"spillway": {}}]`
	// Both of its rules are on, at their defaults. The second does nothing without an enforcementPercentage.
	outlierDetection = `"loadBalancingConfig": [{"outlier_detection_experimental": {
		"successRateEjection": {}, "failurePercentageEjection": {"enforcementPercentage": 100},
		"childPolicy": [{"round_robin": {}}]}}]`
	// The same, looking ten times as often, and allowed to eject as many as Spillway.
	tunedOutlierDetection = `"loadBalancingConfig": [{"outlier_detection_experimental": {
		"interval": "1s", "maxEjectionPercent": 50,
		"successRateEjection": {"requestVolume": 10},
		"failurePercentageEjection": {"enforcementPercentage": 100, "requestVolume": 10},
		"childPolicy": [{"round_robin": {}}]}}]`
)

type clientSpec struct {
	kit           bool
	serviceConfig string // without its outer braces
}

// clients are connections that each stand for a process of their own.
type clients struct {
	conns []*grpc.ClientConn
	// How often a method's breaker opened, and an endpoint was ejected.
	opened, ejected atomic.Int64
}

// connect returns n connected clients, which close when ctx ends.
func connect(ctx context.Context, spec clientSpec, n int, addresses []string, dial []grpc.DialOption) (*clients, error) {
	var state resolver.State
	for _, address := range addresses {
		state.Endpoints = append(state.Endpoints, resolver.Endpoint{Addresses: []resolver.Address{{Addr: address}}})
	}
	c := new(clients)
	for range n {
		names := manual.NewBuilderWithScheme("fleet")
		names.InitialState(state)
		opts := append([]grpc.DialOption{
			grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
			grpc.WithResolvers(names), grpc.WithDefaultServiceConfig("{" + spec.serviceConfig + "}"),
		}, dial...)
		if spec.kit {
			kit, err := interceptor.NewClient(interceptor.ClientConfig{Logger: slog.New(slog.DiscardHandler)})
			if err != nil {
				return nil, err
			}
			kit.Listen(interceptor.Listener{OnEvent: c.count})
			opts = kit.DialOptions(opts...)
		}
		conn, err := grpc.NewClient("fleet:///backend", opts...)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = conn.Close() })
		conn.Connect()
		for s := conn.GetState(); s != connectivity.Ready; s = conn.GetState() {
			if !conn.WaitForStateChange(ctx, s) {
				return nil, fmt.Errorf("connect to %v: %w", addresses, ctx.Err())
			}
		}
		c.conns = append(c.conns, conn)
	}
	return c, nil
}

func (c *clients) count(e interceptor.Event) {
	switch e.To {
	case interceptor.StateOpen:
		c.opened.Add(1)
	case interceptor.StateEjected:
		c.ejected.Add(1)
	}
}

// caller spreads calls to a service over the clients.
func (c *clients) caller(service string) load.Call { return oneMethod(nil).Caller(service, c.conns...) }
