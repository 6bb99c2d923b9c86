package interceptor_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/internal/wire"
)

func TestClientTimeoutsOfAnOverloadedServerDoNotTrip(t *testing.T) {
	for name, c := range map[string]struct {
		between []script // each run of timeouts
		trips   bool
	}{
		"it sheds and serves":            {[]script{refuses(wire.Shed), succeeds}, false},
		"one behind it sheds":            {[]script{refuses(wire.Downstream), succeeds}, false},
		"it sheds and serves nothing":    {[]script{refuses(wire.Shed)}, true},
		"it serves a few and sheds none": {[]script{succeeds}, true},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := interceptor.ClientConfig{Default: interceptor.ClientPolicy{ThrottleMode: interceptor.Off}}
			withClient(t, cfg, func(t *testing.T, r *clientRig) {
				play := func(s script) {
					ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
					defer cancel()
					r.play(s)
					_ = r.call(ctx)
				}
				play(succeeds)
				for range 10 {
					for _, s := range c.between {
						play(s)
					}
					for range 5 {
						play(hangs)
					}
				}
				assert.Equal(t, c.trips, len(r.changes("breaker")) > 0)
			})
		})
	}
}
