package backpressure_test

import (
	"context"
	"fmt"

	"github.com/spillway/spillway/limiter/backpressure"
)

// squares is an endless producer.
func squares(_ context.Context, emit func(int) error) error {
	for i := 1; ; i++ {
		if err := emit(i * i); err != nil {
			return err
		}
	}
}

func Example() {
	for n, err := range backpressure.Generate(context.Background(), squares).All() {
		if err != nil || n > 10 {
			break // cancels the producer
		}
		fmt.Println(n)
	}
	// Output:
	// 1
	// 4
	// 9
}

func ExampleSubscription_Request() {
	sub := backpressure.Generate(context.Background(), squares).Subscribe()
	defer sub.Cancel()

	sub.Request(2)
	fmt.Println(sub.Next())
	fmt.Println(sub.Next())
	fmt.Printf("%d more on the way\n", sub.Stats().Demand+int64(sub.Stats().Backlog))
	// Output:
	// 1 <nil>
	// 4 <nil>
	// 0 more on the way
}

func ExampleBroadcast() {
	type price struct {
		symbol string
		cents  int
	}
	var prices backpressure.Broadcast[price]
	latest := prices.ConflateBy(context.Background(), func(p price) string { return p.symbol }, backpressure.Config{})

	prices.Publish(price{"tea", 310})
	prices.Publish(price{"rice", 120})
	prices.Publish(price{"tea", 325})
	prices.Close(nil)

	for p, err := range latest.All() {
		if err != nil {
			break
		}
		fmt.Println(p.symbol, p.cents)
	}
	fmt.Println("dropped:", latest.Stats().Dropped)
	// Output:
	// tea 325
	// rice 120
	// dropped: 1
}
