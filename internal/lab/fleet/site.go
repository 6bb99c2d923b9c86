// Package fleet tries Spillway on many replicas and on chains of services. Each
// experiment runs at either of two sites: in one process over in-memory
// connections, which the tests do in virtual time, or as processes on loopback.
package fleet

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"
)

// A Site is where replicas run.
type Site interface {
	// start starts a replica, which ends with ctx at the latest.
	start(ctx context.Context, spec replicaSpec) (replica, error)
	// dialOptions returns what a connection needs to reach the site's replicas.
	dialOptions() []grpc.DialOption
}

// A replica is a running server.
type replica interface {
	address() string
	// freeze stops the replica from answering, and keeps its connections open.
	freeze(frozen bool) error
	// kill ends the replica and cuts its connections.
	kill()
	// stop ends the replica and returns the calls that reached it.
	stop() (arrivals, error)
}

// InMemory is a [Site] inside this process. The zero value is ready to use.
type InMemory struct {
	mu        sync.Mutex
	listeners map[string]*bufconn.Listener
}

func (m *InMemory) dialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithReadBufferSize(0), grpc.WithWriteBufferSize(0), // there may be thousands
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			m.mu.Lock()
			listener := m.listeners[address]
			m.mu.Unlock()
			return listener.DialContext(ctx)
		}),
	}
}

func (m *InMemory) start(ctx context.Context, spec replicaSpec) (replica, error) {
	listener := bufconn.Listen(8 << 10)
	m.mu.Lock()
	if m.listeners == nil {
		m.listeners = make(map[string]*bufconn.Listener)
	}
	if spec.Address == "" {
		spec.Address = fmt.Sprint("replica-", len(m.listeners))
	}
	m.listeners[spec.Address] = listener
	m.mu.Unlock()

	s, err := newServer(ctx, spec, m.dialOptions(), grpc.ReadBufferSize(0), grpc.WriteBufferSize(0))
	if err != nil {
		return nil, err
	}
	go s.grpc.Serve(listener) //nolint:errcheck // It returns when the server stops.
	return memoryReplica{s}, nil
}

type memoryReplica struct{ *server }

func (r memoryReplica) address() string         { return r.spec.Address }
func (r memoryReplica) kill()                   { r.grpc.Stop() }
func (r memoryReplica) stop() (arrivals, error) { return r.finish(), nil }

func (r memoryReplica) freeze(frozen bool) error {
	r.frozen.Store(frozen)
	return nil
}

// startAll starts n replicas alike.
func startAll(ctx context.Context, site Site, n int, spec replicaSpec) ([]replica, error) {
	replicas := make([]replica, n)
	for i := range replicas {
		var err error
		if replicas[i], err = site.start(ctx, spec); err != nil {
			return nil, err
		}
	}
	return replicas, nil
}

func addresses(replicas ...replica) []string {
	all := make([]string, len(replicas))
	for i, r := range replicas {
		all[i] = r.address()
	}
	return all
}

// stopAll returns the calls that reached any of the replicas.
func stopAll(replicas ...replica) (arrivals, error) {
	all := arrivals{}
	for _, r := range replicas {
		seen, err := r.stop()
		if err != nil {
			return nil, err
		}
		for service, times := range seen {
			all[service] = append(all[service], times...)
		}
	}
	return all, nil
}

// arrivals holds, by service, when calls reached a replica, in Unix nanoseconds.
type arrivals map[string][]int64

// between counts the calls to a service in [from, to) after start.
func (a arrivals) between(service string, start time.Time, from, to time.Duration) (n int) {
	for _, at := range a[service] {
		if d := time.Unix(0, at).Sub(start); from <= d && d < to {
			n++
		}
	}
	return n
}
