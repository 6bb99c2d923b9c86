package main

// This file is all that a server needs. Copy it.

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	pb "github.com/spillway/spillway/examples/greeter/greeterpb"
	"github.com/spillway/spillway/interceptor"
)

// newServerKit lets callers set the pace of Count. Load shedding needs no settings.
func newServerKit() (*interceptor.Server, error) {
	return interceptor.NewServer(interceptor.ServerConfig{
		Methods: map[string]interceptor.ServerPolicy{
			"greeter.Greeter/Count": {Flow: interceptor.FlowConfig{Credits: interceptor.CreditsOn}},
		},
	})
}

func newServer(kit *interceptor.Server, service pb.GreeterServer) *grpc.Server {
	srv := grpc.NewServer(kit.ServerOptions()...)
	pb.RegisterGreeterServer(kit.Registrar(srv), service) // Registrar is only for credits
	grpc_health_v1.RegisterHealthServer(srv, health.NewServer())
	reflection.Register(srv) // for grpcurl
	return srv
}
