// Package streams measures backpressure beside plain grpc-go. Both ends of each
// stream run in this process, and talk over TCP on loopback.
package streams

import (
	"context"
	"errors"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/internal/grpctest"
)

// A level is how much of Spillway the two ends use.
type level int

const (
	plain    level = iota // grpc-go alone
	local                 // Spillway with its zero config
	windowed              // and a StreamWindow of 64 KiB
	credits               // Spillway with credits
)

type (
	request  = testpb.StreamingOutputCallRequest
	response = testpb.StreamingOutputCallResponse
	download = grpc.ServerStreamingClient[response]
)

// A rig is a server and one connection to it.
type rig struct {
	testpb.TestServiceClient
	server *grpc.Server
	conn   *grpc.ClientConn
}

func (l level) settings() (flow interceptor.FlowConfig, window int) {
	switch l {
	case credits:
		flow.Credits = interceptor.CreditsOn
	case windowed:
		window = 64 << 10
	}
	return flow, window
}

// serve starts a server of svc, and returns its address.
func (l level) serve(svc *grpctest.Service, oneWay time.Duration) (*grpc.Server, string, error) {
	srv := grpc.NewServer()
	var registrar grpc.ServiceRegistrar = srv
	if l != plain {
		flow, window := l.settings()
		kit, err := interceptor.NewServer(interceptor.ServerConfig{Default: interceptor.ServerPolicy{Flow: flow}, StreamWindow: window})
		if err != nil {
			return nil, "", err
		}
		srv = grpc.NewServer(kit.ServerOptions()...)
		registrar = kit.Registrar(srv)
	}
	testpb.RegisterTestServiceServer(registrar, svc)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, "", err
	}
	go srv.Serve(delayedListener{listener, oneWay}) //nolint:errcheck // It returns when the server stops.
	return srv, listener.Addr().String(), nil
}

func (l level) dial(address string, oneWay time.Duration) (*grpc.ClientConn, error) {
	options := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			if err != nil {
				return nil, err
			}
			return delayed(conn, oneWay), nil
		}),
	}
	if l != plain {
		flow, window := l.settings()
		kit, err := interceptor.NewClient(interceptor.ClientConfig{Default: interceptor.ClientPolicy{Flow: flow}, StreamWindow: window})
		if err != nil {
			return nil, err
		}
		options = kit.DialOptions(options...)
	}
	return grpc.NewClient("passthrough:///"+address, options...)
}

// start returns a rig that is connected, with roundTrip added to the network's.
func (l level) start(svc *grpctest.Service, roundTrip time.Duration) (*rig, error) {
	srv, address, err := l.serve(svc, roundTrip/2)
	if err != nil {
		return nil, err
	}
	conn, err := l.dial(address, roundTrip/2)
	if err != nil {
		srv.Stop()
		return nil, err
	}
	r := &rig{testpb.NewTestServiceClient(conn), srv, conn}
	if _, err := r.EmptyCall(context.Background(), &testpb.Empty{}); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *rig) Close() error {
	defer r.server.Stop()
	return r.conn.Close()
}

func payload(size int) *testpb.Payload { return &testpb.Payload{Body: make([]byte, size)} }

func (l level) String() string {
	return [...]string{"Plain grpc-go", "Local demand", "Local demand, 64 KiB window", "Credits"}[l]
}
