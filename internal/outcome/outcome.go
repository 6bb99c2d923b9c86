// Package outcome holds the rules that say what the end of a call tells about
// the server, as far as its status and trailer show it.
package outcome

import (
	"google.golang.org/grpc/codes"

	"github.com/spillway/spillway/internal/wire"
)

// Kind is what a call's end says about the server.
type Kind uint8

const (
	// Neutral says nothing: the caller gave up, or met a size limit or a quota.
	Neutral Kind = iota
	// Success is an answer from a working server, business errors included.
	Success
	// Failure is a sign of a broken server.
	Failure
	// Refused is a marked refusal: the server works, but did not do this call.
	Refused
)

// Of judges a call by its code and by the refusal that its trailer marks.
func Of(code codes.Code, refusal wire.Refusal) Kind {
	if code != codes.OK && refusal != wire.None {
		return Refused
	}
	switch code {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Internal, codes.Unknown, codes.DataLoss:
		return Failure
	case codes.Canceled, codes.ResourceExhausted:
		return Neutral
	default:
		return Success
	}
}
