package main

// These are the ways to read a stream that is too fast, given flow.From(stream).
// Copy the one that you need.

import (
	"context"

	pb "github.com/spillway/spillway/examples/greeter/greeterpb"
	"github.com/spillway/spillway/limiter/backpressure"
)

const bufferSize = 20

type (
	numbers  = *backpressure.Stream[*pb.Number]
	work     = func(context.Context, *pb.Number) error
	strategy = func(context.Context, numbers, work) error
)

// oneByOne asks for each number once it is done with the last.
func oneByOne(ctx context.Context, in numbers, do work) error {
	sub := in.Subscribe()
	sub.Request(1)
	return each(ctx, sub.Stream, func(ctx context.Context, n *pb.Number) error {
		defer sub.Request(1)
		return do(ctx, n)
	})
}

func buffered(overflow backpressure.Overflow) strategy {
	return func(ctx context.Context, in numbers, do work) error {
		return each(ctx, in.Buffer(backpressure.Config{Messages: bufferSize, Overflow: overflow}), do)
	}
}

func conflated(ctx context.Context, in numbers, do work) error {
	return each(ctx, in.Conflate(), do)
}

func latest(_ context.Context, in numbers, do work) error {
	return in.CollectLatest(do)
}

func each(ctx context.Context, in numbers, do work) error {
	for n, err := range in.All() {
		if err != nil {
			return err
		}
		if err := do(ctx, n); err != nil {
			return err
		}
	}
	return nil
}
