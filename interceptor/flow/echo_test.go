package flow_test

import (
	"fmt"
	"iter"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/interceptor/flow"
	"github.com/spillway/spillway/limiter/backpressure"
)

// A handler that waits to send has to read past a full prefetch to find its grant.
func TestAnEchoFindsAGrantBehindAFullPrefetch(t *testing.T) {
	for _, c := range []struct{ prefetchBytes, size, count int }{{1, 4, 40}, {4096, 2000, 40}, {0, 2 << 20, 12}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := both(&interceptor.FlowConfig{Credits: interceptor.CreditsOn, PrefetchBytes: c.prefetchBytes}).start(t)
				r.handler.Store(new(func(s *serverStream) error {
					for m, err := range flow.Messages(s) {
						if err == nil {
							err = s.Send(numbered(m.number(), 4))
						}
						if err != nil {
							return err
						}
					}
					return nil
				}))
				raw, err := r.conn.NewStream(t.Context(), &chat, "/test.Flow/Chat")
				require.NoError(t, err)
				stream := &clientStream{ClientStream: raw}
				replies := flow.From(stream).Subscribe()
				defer replies.Cancel()
				go func() {
					for n := range c.count {
						assert.NoError(t, stream.Send(numbered(n, c.size)))
					}
				}()
				for n := range c.count {
					synctest.Wait()
					replies.Request(1)
					m, err := replies.Next()
					require.NoError(t, err)
					require.Equal(t, n, m.number())
				}
			})
		})
	}
}

// The client's grant is stuck behind more than the handler may queue, and the
// handler receives nothing until it has sent.
func TestAnEchoThatGrantedMoreThanItCanQueueDoesNotHang(t *testing.T) {
	const large = 80
	buffered := func(s receiver) iter.Seq2[*message, error] { return flow.From(s).Buffer(backpressure.Config{}).All() }
	for name, c := range map[string]struct {
		receive func(receiver) iter.Seq2[*message, error]
		small   int // so many come first, and get no reply
	}{
		"a buffer": {buffered, 0},
		"a prefetch that small messages have grown": {flow.Messages[message], 500},
	} {
		t.Run(name, bubble(func(t *testing.T) {
			r := both(credits).start(t)
			r.handle(func(stream *serverStream) error {
				for m, err := range c.receive(stream) {
					if err == nil && m.number() > 0 {
						err = stream.Send(numbered(m.number(), 0))
					}
					if err != nil {
						return err
					}
				}
				return nil
			})
			stream := r.open(t.Context(), chat)
			go func() {
				for range c.small {
					assert.NoError(t, stream.Send(numbered(0, 0)))
				}
				assert.NoError(t, (&flood{size: 1 << 20, last: large}).run(stream))
				assert.NoError(t, stream.CloseSend())
			}()
			var got []int
			for m, err := range flow.Messages(stream) {
				require.NoError(t, err)
				got = append(got, m.number())
				synctest.Wait()
			}
			assert.Equal(t, upTo(large), got)
		}))
	}
}

// Each end's sender keeps running out of credit while its receiver is at full speed.
func TestBothDirectionsAtFullSpeedLoseNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 5000
		r := both(&interceptor.FlowConfig{Credits: interceptor.CreditsOn, PrefetchBytes: 8 << 10}).start(t)
		exchange := func(in receiver, send func()) {
			var sending sync.WaitGroup
			sending.Go(send)
			got, err := readAll(in)
			assert.NoError(t, err)
			assert.Equal(t, upTo(count), got)
			sending.Wait()
		}
		r.handle(func(stream *serverStream) error {
			exchange(stream, func() { assert.NoError(t, (&flood{last: count}).run(stream)) })
			return nil
		})
		stream := r.open(t.Context(), chat)
		exchange(stream, func() {
			assert.NoError(t, (&flood{last: count}).run(stream))
			assert.NoError(t, stream.CloseSend())
		})
	})
}
