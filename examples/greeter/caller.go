package main

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "github.com/spillway/spillway/examples/greeter/greeterpb"
	"github.com/spillway/spillway/examples/greeter/internal/screen"
	"github.com/spillway/spillway/fallback"
	"github.com/spillway/spillway/interceptor"
)

type method func(context.Context, *pb.Person, ...grpc.CallOption) (*pb.Greeting, error)

// greet makes one call and tells how it went.
func greet(ctx context.Context, call method, name string) screen.Call {
	var info fallback.Info
	var trailer metadata.MD
	began := time.Now()
	reply, err := call(ctx, &pb.Person{Name: name}, interceptor.Degraded(&info), grpc.Trailer(&trailer))
	result := screen.Call{Outcome: screen.Served, Took: time.Since(began), Text: reply.GetText()}
	_, refused := errors.AsType[*interceptor.Refusal](errors.Join(err, info.Cause))
	switch {
	case info.Degraded() && refused:
		result.Outcome = screen.Spared
	case info.Degraded():
		result.Outcome = screen.Replaced
	case refused, len(trailer["grpc-retry-pushback-ms"]) > 0: // how a plain client knows a shed
		result.Outcome, result.Text = screen.Refused, "refused"
	case status.Code(err) == codes.DeadlineExceeded:
		result.Outcome, result.Text = screen.Failed, "timed out"
	case err != nil:
		result.Outcome, result.Text = screen.Failed, status.Code(err).String()
	}
	return result
}

// A caller says hello and goodbye in turn, and shows each call and each event
// in the order in which they happened.
type caller struct {
	st      *stage
	greeter pb.GreeterClient
	name    string
	pause   time.Duration

	events           *inbox[interceptor.Event]
	unshown          []beat
	hellos, goodbyes screen.Calls // on the panel
}

// A beat is an event, or else a pair of calls.
type beat struct {
	event          *interceptor.Event
	hello, goodbye screen.Call
}

// next shows the next beat and returns it.
func (c *caller) next(ctx context.Context) (beat, error) {
	if len(c.unshown) == 0 {
		c.call(ctx)
	}
	if ctx.Err() != nil {
		return beat{}, ctx.Err()
	}
	b := c.unshown[0]
	c.unshown = c.unshown[1:]
	if b.event != nil || len(c.hellos) == screen.TrackLength {
		c.newTracks()
	}
	if b.event != nil {
		c.st.report(*b.event)
		return b, nil
	}
	c.hellos, c.goodbyes = append(c.hellos, b.hello), append(c.goodbyes, b.goodbye)
	c.st.Show(c.st.Track("SayHello", c.hellos), c.st.Track("SayGoodbye", c.goodbyes))
	return b, nil
}

func (c *caller) call(ctx context.Context) {
	if sleep(ctx, c.pause) != nil {
		return
	}
	calls := beat{hello: greet(ctx, c.greeter.SayHello, c.name), goodbye: greet(ctx, c.greeter.SayGoodbye, c.name)}
	// A breaker turns half-open as a call begins, and otherwise moves as one ends.
	var after []beat
	for _, e := range c.events.take() {
		if e.To == interceptor.StateHalfOpen && after == nil {
			c.unshown = append(c.unshown, beat{event: &e})
		} else {
			after = append(after, beat{event: &e})
		}
	}
	c.unshown = append(append(c.unshown, calls), after...)
}

func (c *caller) newTracks() {
	c.st.Keep()
	c.hellos, c.goodbyes = nil, nil
}

// key explains the marks.
func (c *caller) key() {
	c.st.Print("",
		c.st.Key(screen.Served, "the server answered"),
		c.st.Key(screen.Replaced, "the call failed, and the fallback answered"),
		c.st.Key(screen.Spared, "the fallback answered at once, and the server was left alone"))
}
