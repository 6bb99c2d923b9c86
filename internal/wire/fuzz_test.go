package wire_test

import (
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/metadata"

	"github.com/spillway/spillway/internal/wire"
	"github.com/spillway/spillway/limiter"
)

// Any header gives a known priority, whatever came before it, and passes on unchanged.
func FuzzPriority(f *testing.F) {
	for _, seed := range []string{"", "high", "/93", "CRITICAL/255", "low/256", "low/-1", "high/1/2", "Priority(9)", "\xff/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		p, rank := wire.ParsePriority([]string{"critical/200", value})
		assert.LessOrEqual(t, p, limiter.Critical)
		if name, _, _ := strings.Cut(value, "/"); p != 0 {
			assert.True(t, strings.EqualFold(name, p.String()), "%q read as %v", value, p)
		}
		md, _ := metadata.FromOutgoingContext(wire.WithPriority(t.Context(), p, rank))
		nextP, nextRank := wire.ParsePriority(md[wire.PriorityKey])
		assert.Equal(t, p, nextP)
		assert.Equal(t, rank, nextRank)
	})
}

// Any trailer gives a known marker, and a pushback that is bounded and no more than it says.
func FuzzTrailer(f *testing.F) {
	for _, pushback := range []string{"", "0", "75", "-1", "+5", "1e3", "60001", "9223372036854775807", "99999999999999999999"} {
		f.Add("shed", pushback)
	}
	f.Add("SHED", "1")
	f.Fuzz(func(t *testing.T, marker, pushback string) {
		trailer := metadata.MD{wire.RefusalKey: {"tenant", marker}, wire.PushbackKey: {pushback}}
		refusal, wait := wire.RefusalOf(trailer), wire.PushbackOf(trailer)
		assert.Contains(t, []wire.Refusal{wire.None, wire.Shed, wire.Tenant, wire.Downstream}, refusal)
		assert.Contains(t, []string{"", marker}, string(refusal))
		assert.True(t, wait >= 0 && wait <= wire.MaxPushback, "%q read as %v", pushback, wait)
		if said, ok := new(big.Int).SetString(pushback, 10); wait > 0 {
			assert.True(t, ok && said.Cmp(big.NewInt(int64(wait/time.Millisecond))) >= 0, "%q read as %v", pushback, wait)
		}
		assert.Equal(t, wait, wire.PushbackOf(refusal.Trailer(wait)))
	})
}
