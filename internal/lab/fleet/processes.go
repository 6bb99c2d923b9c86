package fleet

import (
	"cmp"
	"context"
	"net"

	"google.golang.org/grpc"

	"github.com/spillway/spillway/internal/lab/proc"
)

// Processes is a [Site] where each replica is a child process on loopback, all
// on the first core. The program must call [ServeChild].
type Processes struct{}

// ServeChild plays a replica and exits, if this process was started as one.
// Call it first in main or TestMain.
func ServeChild() { replicaRole().Serve() }

// A child sends its address when it listens, and its arrivals when it is stopped.
type news struct {
	Address  string
	Arrivals arrivals
}

func replicaRole() proc.Role[replicaSpec, news] {
	return proc.Role[replicaSpec, news]{Name: "replica", Run: func(ctx context.Context, spec replicaSpec, send func(news)) error {
		listener, err := listen(ctx, spec.Address)
		if err != nil {
			return err
		}
		s, err := newServer(ctx, spec, nil)
		if err != nil {
			return err
		}
		send(news{Address: listener.Addr().String()})
		if err := s.grpc.Serve(listener); err != nil && ctx.Err() == nil {
			return err
		}
		send(news{Arrivals: s.finish()})
		return nil
	}}
}

// listen takes any free loopback port if address is empty.
func listen(ctx context.Context, address string) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", cmp.Or(address, "127.0.0.1:0"))
}

func (Processes) dialOptions() []grpc.DialOption { return nil }

func (Processes) start(ctx context.Context, spec replicaSpec) (replica, error) {
	child, err := replicaRole().Start(ctx, 0, spec)
	if err != nil {
		return nil, err
	}
	first, err := child.Recv()
	if err != nil {
		child.Kill()
		return nil, err
	}
	return process{child, first.Address}, nil
}

type process struct {
	child *proc.Child[news]
	addr  string
}

func (p process) address() string { return p.addr }
func (p process) kill()           { p.child.Kill() }

func (p process) stop() (arrivals, error) {
	defer p.kill()
	p.child.Stop()
	last, err := p.child.Recv()
	return last.Arrivals, err
}
