package wire

import (
	"context"
	"strconv"
	"strings"

	"google.golang.org/grpc/metadata"

	"github.com/spillway/spillway/internal/request"
	"github.com/spillway/spillway/limiter"
)

// PriorityKey is the request header that holds a priority's name, a rank, or
// both: "high", "/93" or "high/93".
const PriorityKey = "spillway-priority"

// WithPriority returns a context whose calls send p and rank. If both are zero
// it returns ctx.
func WithPriority(ctx context.Context, p limiter.Priority, rank request.Rank) context.Context {
	if p == 0 && rank == 0 {
		return ctx
	}
	value := p.String()
	if rank != 0 {
		value += "/" + strconv.Itoa(int(rank))
	}
	return metadata.AppendToOutgoingContext(ctx, PriorityKey, value)
}

// ParsePriority reads the values of the [PriorityKey] header. The last one
// counts, since a handler may forward the headers it was called with. A part
// that is missing or malformed is zero.
func ParsePriority(values []string) (p limiter.Priority, rank request.Rank) {
	if len(values) == 0 {
		return 0, 0
	}
	name, number, ranked := strings.Cut(values[len(values)-1], "/")
	for known := limiter.Low; known <= limiter.Critical; known++ {
		if strings.EqualFold(name, known.String()) {
			p = known
		}
	}
	if ranked {
		if n, err := strconv.ParseUint(number, 10, 8); err == nil {
			rank = request.Rank(n)
		}
	}
	return p, rank
}
