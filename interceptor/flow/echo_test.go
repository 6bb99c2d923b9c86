package flow_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/interceptor/flow"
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
