// Package outcome holds the rules that say what the end of a call tells about
// the server, as far as its status and trailer show it.
package outcome

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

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

// ProvenAfter is the age at which a stream that has heard from the server is a
// success, however it ends.
const ProvenAfter = 3 * time.Second

// localFaults begin the messages with which grpc-go reports, as Internal, a
// call that it could not send as given. Nothing else tells them from a server's.
var localFaults = []string{
	"grpc: error while marshaling",
	"grpc: error while compressing",
	"grpc: Compressor is not installed",
	"no codec registered",
	"header key ",
	"there is an empty key in the header",
	"header list size to send violates",
	"SendMsg called after CloseSend",
}

// IsLocalFault reports whether a call failed because it could not be sent as given.
func IsLocalFault(st *status.Status, trailer metadata.MD) bool {
	return st.Code() == codes.Internal && len(trailer) == 0 &&
		slices.ContainsFunc(localFaults, func(prefix string) bool { return strings.HasPrefix(st.Message(), prefix) })
}
