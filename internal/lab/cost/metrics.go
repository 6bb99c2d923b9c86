package cost

import (
	"testing"

	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"google.golang.org/grpc"

	"github.com/spillway/spillway/interceptor/metrics"
)

func metricsRaces() []Race {
	nearlyFree := func(on, off Figure) bool { return on.Nanos <= off.Nanos+50 && on.Allocs <= off.Allocs }
	return []Race{
		{"MetricsOnClient", []Contestant{
			{Name: "Client", Start: calling(spillwayClient, farDeadline)},
			{Name: "Client, with metrics", Meets: nearlyFree, Start: calling(func(tb testing.TB) grpc.UnaryClientInterceptor {
				client := newClient(tb)
				report(tb, metrics.Options{Client: client})
				return client.Unary()
			}, farDeadline)},
		}},
		{"MetricsOnServer", []Contestant{
			{Name: "Server", Start: serving(spillwayServer)},
			{Name: "Server, with metrics", Meets: nearlyFree, Start: serving(func(tb testing.TB) grpc.UnaryServerInterceptor {
				server := newServer(tb)
				report(tb, metrics.Options{Server: server})
				return server.Unary()
			})},
		}},
	}
}

func report(tb testing.TB, opts metrics.Options) {
	opts.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	_, err := metrics.Register(opts)
	require.NoError(tb, err)
}
