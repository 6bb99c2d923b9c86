package metrics_test

import (
	"context"
	"fmt"
	"log"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/interceptor/metrics"
)

func ExampleRegister() {
	reader := sdkmetric.NewManualReader() // in production, a Prometheus or OTLP exporter
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	server, err := interceptor.NewServer(interceptor.ServerConfig{})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := metrics.Register(metrics.Options{Server: server, MeterProvider: provider}); err != nil {
		log.Fatal(err)
	}

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &collected); err != nil {
		log.Fatal(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		fmt.Println(m.Name)
	}
	// Unordered output:
	// spillway.server.rules.unmatched
	// spillway.server.config.stale
	// spillway.server.processor.queued
	// spillway.server.streams.in_flight
	// spillway.server.streams.limit
}
