package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"time"

	"github.com/spillway/spillway/examples/greeter/internal/screen"
	"github.com/spillway/spillway/interceptor"
)

const defaultAddr = "127.0.0.1:50051"

// serverCommand runs the server alone, with the faults that its flags ask for.
func serverCommand(flags *flag.FlagSet) play {
	addr := flags.String("addr", defaultAddr, "`address` to listen on")
	translators := flags.Int("translators", manyTranslators, "how many calls of SayHello can run at once; each takes "+translateTime.String())
	var f fault
	flags.DurationVar(&f.delay, "slow", 0, "fault: make SayHello take this much longer")
	flags.Float64Var(&f.failRate, "fail", 0, "fault: fail this `share` of the calls of SayHello, from 0 to 1")
	flap := flags.Duration("flap", 0, "be well for this long, then faulty for as long, and so on")

	return func(ctx context.Context, st *stage) error {
		if err := errors.Join(
			want(*translators > 0, "-translators", *translators, "1 or more"),
			want(f.delay >= 0, "-slow", f.delay, "0 or more"),
			want(f.failRate >= 0 && f.failRate <= 1, "-fail", f.failRate, "a share from 0 to 1"),
			want(*flap >= 0, "-flap", *flap, "0 or more"),
			want(*flap <= 0 || f != fault{}, "-flap", "alone", "-slow or -fail with it"),
		); err != nil {
			return err
		}
		service := newGreeter(*translators)
		if *flap == 0 {
			service.inject(f)
		}
		st.atClose(st.server.Listen(interceptor.Listener{OnEvent: st.report}))
		addr, err := st.serve(newServer(st.server, service), *addr)
		if err != nil {
			return err
		}
		st.Title("Serving on "+addr, "Call it with either of these. Ctrl-C stops it.")
		st.Print("", "  greeter client -addr "+addr,
			`  grpcurl -plaintext -d '{"name": "Ada"}' `+addr+" greeter.Greeter/SayHello")

		for now, next := *service.fault.Load(), f; ; now, next = next, now {
			service.inject(now)
			st.Say("The translator %s.", now)
			if *flap == 0 {
				<-ctx.Done()
			}
			if err := sleep(ctx, *flap); err != nil {
				return err
			}
		}
	}
}

// clientCommand runs the client alone.
func clientCommand(flags *flag.FlagSet) play {
	addr := flags.String("addr", defaultAddr, "`address` of the server")
	name := flags.String("name", "Ada", "whom to greet")
	pause := flags.Duration("pause", 100*time.Millisecond, "time between calls")
	calls := flags.Int("calls", 0, "stop after this many calls of each method; 0 goes on until Ctrl-C")

	return func(ctx context.Context, st *stage) error {
		if err := errors.Join(
			want(*pause >= 0, "-pause", *pause, "0 or more"),
			want(*calls >= 0, "-calls", *calls, "0 or more"),
		); err != nil {
			return err
		}
		client, err := st.connect(st.client, *addr)
		if err != nil {
			return err
		}
		c := &caller{st: st, greeter: client, name: *name, pause: *pause, events: st.clientEvents()}
		st.Title("Calling "+*addr, "SayHello has a timeout and a fallback. SayGoodbye has neither.")
		c.key()
		st.Print(st.Key(screen.Failed, "the call failed"), st.Key(screen.Refused, "the call was refused"), "")
		for made := 0; *calls == 0 || made < *calls || len(c.unshown) > 0; {
			b, err := c.next(ctx)
			if err != nil {
				return err
			}
			if b.event == nil {
				made++
			}
		}
		return nil
	}
}

func (f fault) String() string {
	slow, fails := fmt.Sprintf("takes %s longer", f.delay), fmt.Sprintf("fails %.3g%% of its calls", 100*f.failRate)
	switch {
	case f.delay > 0 && f.failRate > 0:
		return slow + " and " + fails
	case f.delay > 0:
		return slow
	case f.failRate > 0:
		return fails
	default:
		return "is well"
	}
}

// want returns an error about a flag unless ok.
func want[T any](ok bool, flag string, got T, right string) error {
	if ok {
		return nil
	}
	return usageError{fmt.Errorf("%s is %v, want %s", flag, got, right)}
}
