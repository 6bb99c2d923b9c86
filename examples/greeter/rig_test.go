package main

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc/test/bufconn"

	"github.com/spillway/spillway/examples/greeter/internal/screen"
)

func TestMain(m *testing.M) {
	// Go's race detector can crash when threads fire the timers of one synctest
	// bubble at once.
	runtime.GOMAXPROCS(1)
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// memory is a network that works in virtual time.
type memory struct {
	mu        sync.Mutex
	listeners map[string]*bufconn.Listener
}

type listener struct {
	*bufconn.Listener
	addr net.Addr
}

func (l listener) Addr() net.Addr { return l.addr }

func (m *memory) Listen(addr string) (net.Listener, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	at, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, err
	}
	if at.Port == 0 {
		at.Port = 1 + len(m.listeners)
	}
	m.listeners[at.String()] = bufconn.Listen(256 << 10)
	return listener{m.listeners[at.String()], at}, nil
}

func (m *memory) Dial(ctx context.Context, addr string) (net.Conn, error) {
	m.mu.Lock()
	l := m.listeners[addr]
	m.mu.Unlock()
	if l == nil {
		return nil, fmt.Errorf("nothing listens on %s", addr)
	}
	return l.DialContext(ctx)
}

func newMemory() *memory { return &memory{listeners: map[string]*bufconn.Listener{}} }

// A result is what a run of the program left behind.
type result struct {
	code           int
	stdout, stderr string
}

func (m *memory) run(ctx context.Context, args ...string) result {
	var stdout, stderr strings.Builder
	code := run(ctx, args, &stage{Screen: screen.New(&stdout, false), network: m}, &stderr)
	return result{code, stdout.String(), stderr.String()}
}

// start runs the program in the background, until stop interrupts it.
func (m *memory) start(t *testing.T, args ...string) (stop func() result) {
	ctx, interrupt := context.WithCancel(t.Context())
	done := make(chan result, 1)
	go func() { done <- m.run(ctx, args...) }()
	return func() result {
		interrupt()
		return <-done
	}
}

func configFile(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "greeter.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// requireInOrder fails unless each part comes in text after the one before.
func requireInOrder(t *testing.T, text string, parts ...string) {
	t.Helper()
	rest := text
	for _, part := range parts {
		var found bool
		_, rest, found = strings.Cut(rest, part)
		require.True(t, found, "%q is missing, or out of order, in:\n%s", part, text)
	}
}
