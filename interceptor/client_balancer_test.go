package interceptor_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/internal/ejection"
)

// The call that was to introduce the client may end before a balancer sees it.
// Ejections would then pass the client's logger and listeners by.
func TestTheBalancerIsAskedAgainAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, err := interceptor.NewClient(interceptor.ClientConfig{})
		require.NoError(t, err)
		var asked []bool
		for _, code := range []codes.Code{codes.Canceled, codes.Unavailable, codes.OK, codes.OK} {
			err := client.Unary()(t.Context(), "/a.B/C", nil, nil, nil, func(ctx context.Context, method string, _, _ any, _ *grpc.ClientConn, _ ...grpc.CallOption) error {
				asked = append(asked, ejection.CallFrom(ctx, method) != nil)
				return status.Error(code, "")
			})
			require.Equal(t, code, status.Code(err))
		}
		assert.Equal(t, []bool{true, true, true, false}, asked)
	})
}
