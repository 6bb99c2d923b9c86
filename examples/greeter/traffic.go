package main

import (
	"context"
	"sync"
	"time"

	"github.com/spillway/spillway/examples/greeter/internal/screen"
)

// deadline is how long the callers of a crowd wait.
const deadline = 250 * time.Millisecond

// A crowd calls at a set rate whether or not it is answered, as the users of a
// service do.
type crowd struct {
	call    method
	ended   inbox[screen.Call]
	calling sync.WaitGroup
}

// offer makes each crowd call perSecond times a second, for a while.
func offer(ctx context.Context, perSecond int, while time.Duration, crowds ...*crowd) error {
	start, gap := time.Now(), time.Second/time.Duration(perSecond)
	for due := gap; due <= while; due += gap {
		if err := sleep(ctx, due-time.Since(start)); err != nil {
			return err
		}
		for _, c := range crowds {
			c.calling.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, deadline)
				defer cancel()
				c.ended.put(greet(ctx, c.call, "Ada"))
			})
		}
	}
	return nil
}

// take returns the calls that have ended since it was last called.
func (c *crowd) take() screen.Calls { return c.ended.take() }

// leave waits for the calls still running, and forgets them.
func (c *crowd) leave() {
	c.calling.Wait()
	c.ended.take()
}
