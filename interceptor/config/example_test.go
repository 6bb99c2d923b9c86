package config_test

import (
	"context"
	"fmt"
	"log"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/interceptor/config"
)

func ExampleWatch() {
	ctx, stop := context.WithCancel(context.Background())
	client, err := interceptor.NewClient(interceptor.ClientConfig{})
	if err != nil {
		log.Fatal(err)
	}
	if err := config.Watch(ctx, "testdata/spillway.yaml", config.Options{Client: client}); err != nil {
		log.Fatal(err)
	}
	defer stop()

	fmt.Println(client.Config().Methods["shop.Catalog/Search"].Timeout)
	// Output: 250ms
}

func ExampleLoad() {
	var cfg interceptor.ClientConfig
	fmt.Println(config.Load("testdata/mistakes.yaml", &cfg, nil))
	// Output:
	// testdata/mistakes.yaml:3: client.default.timeout is "30", want a duration with a unit, such as 30s or 30ms
	// testdata/mistakes.yaml:4: client.default.breaker_mode is "dry-run", want one of enforce, shadow, off
}
