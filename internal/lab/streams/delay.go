package streams

import (
	"io"
	"net"
	"sync"
	"time"
)

// delayedConn hands over what arrives a fixed time later, at any rate.
type delayedConn struct {
	net.Conn
	line    chan *chunk
	current *chunk
}

type chunk struct {
	buffer [64 << 10]byte
	unread []byte
	due    time.Time
}

var chunks = sync.Pool{New: func() any { return new(chunk) }}

func delayed(conn net.Conn, by time.Duration) net.Conn {
	if by == 0 {
		return conn
	}
	d := &delayedConn{Conn: conn, line: make(chan *chunk, 1<<14)}
	go func() {
		defer close(d.line)
		for {
			c := chunks.Get().(*chunk)
			n, err := conn.Read(c.buffer[:])
			if err != nil {
				return
			}
			c.unread, c.due = c.buffer[:n], time.Now().Add(by)
			d.line <- c
		}
	}()
	return d
}

func (d *delayedConn) Read(p []byte) (int, error) {
	if d.current == nil {
		if d.current = <-d.line; d.current == nil {
			return 0, io.EOF
		}
		time.Sleep(time.Until(d.current.due))
	}
	n := copy(p, d.current.unread)
	if d.current.unread = d.current.unread[n:]; len(d.current.unread) == 0 {
		chunks.Put(d.current)
		d.current = nil
	}
	return n, nil
}

type delayedListener struct {
	net.Listener
	by time.Duration
}

func (l delayedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return delayed(conn, l.by), nil
}
