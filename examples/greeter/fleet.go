package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"

	"github.com/spillway/spillway/breaker/balancer"
	"github.com/spillway/spillway/examples/greeter/internal/screen"
	"github.com/spillway/spillway/interceptor"
)

const (
	replicas   = 5
	badReplica = 2
	fleetRate  = 200 // calls a second
	fleetFrame = 250 * time.Millisecond
	fleetWidth = 44
)

// A fleet is some replicas of the greeter behind one connection.
type fleet struct {
	crowd
	replicas []*greeter
	addrs    []string
}

func startFleet(st *stage, kit *interceptor.Client, serviceConfig string) (*fleet, error) {
	f := new(fleet)
	var state resolver.State
	for range replicas {
		replica := newGreeter(manyTranslators)
		addr, err := st.serve(plainServer(replica), anyLoopbackPort)
		if err != nil {
			return nil, err
		}
		f.replicas, f.addrs = append(f.replicas, replica), append(f.addrs, addr)
		state.Endpoints = append(state.Endpoints, resolver.Endpoint{Addresses: []resolver.Address{{Addr: addr}}})
	}
	names := manual.NewBuilderWithScheme("fleet") // in place of DNS
	names.InitialState(state)
	client, err := st.connect(kit, "fleet:///greeter", grpc.WithResolvers(names), grpc.WithDefaultServiceConfig(serviceConfig))
	if err != nil {
		return nil, err
	}
	f.call = client.SayHello
	return f, nil
}

// fleetStory makes a replica fail in two fleets: one with Spillway's balancer,
// and one with gRPC's round_robin.
type fleetStory struct {
	st            *stage
	with, without *fleet
	events        *inbox[interceptor.Event]

	ejected bool
	// A row for each replica, then one for the callers of each fleet.
	rows [replicas + 2]struct {
		columns      []screen.Column
		calls, fails int
	}
}

func playFleet(ctx context.Context, st *stage) error {
	serviceConfig, err := balancer.ServiceConfig("", balancer.Config{})
	if err != nil {
		return err
	}
	with, err := startFleet(st, st.client, serviceConfig)
	if err != nil {
		return err
	}
	without, err := startFleet(st, nil, `{"loadBalancingConfig": [{"round_robin": {}}]}`)
	if err != nil {
		return err
	}
	events := st.clientEvents()
	return st.perform(ctx, func() error {
		defer with.leave()
		defer without.leave()
		return (&fleetStory{st: st, with: with, without: without, events: events}).play(ctx)
	})
}

func (s *fleetStory) play(ctx context.Context) error {
	s.st.Title("A bad replica is left out", fmt.Sprintf(
		"A client spreads %d calls a second over %d replicas, with Spillway's balancer. A second fleet has the same fault, and gRPC's round_robin.",
		fleetRate, replicas))
	for _, replica := range s.with.replicas {
		replica.hellos.Store(0)
	}
	for _, a := range []struct {
		say     string
		fault   fault
		frames  int // at least
		ejected bool
	}{
		{"All is well.", fault{}, 8, false},
		{fmt.Sprintf("Replica %d starts to fail every call.", badReplica+1), fault{failRate: 1}, 14, true},
		{fmt.Sprintf("Replica %d recovers.", badReplica+1), fault{}, 0, false},
		{"All is well again.", fault{}, 12, false},
	} {
		s.st.Say("%s", a.say)
		s.with.replicas[badReplica].inject(a.fault)
		s.without.replicas[badReplica].inject(a.fault)
		for frame, giveUp := 0, time.Now().Add(patience); frame < a.frames || s.ejected != a.ejected; frame++ {
			if time.Now().After(giveUp) {
				return fmt.Errorf("the balancer did not follow within %s: %s", patience, a.say)
			}
			if err := s.frame(ctx); err != nil {
				return err
			}
		}
	}
	s.st.Keep()

	with, without := s.rows[replicas], s.rows[replicas+1]
	if 2*with.fails > without.fails {
		return fmt.Errorf("%d calls failed with the balancer, and %d with round_robin", with.fails, without.fails)
	}
	if back := s.rows[badReplica].columns; back[len(back)-1].Height == 0 {
		return fmt.Errorf("replica %d is back, but gets no calls", badReplica+1)
	}
	s.st.Say("The bad replica cost %d of %d calls, against %d with round_robin. The method's own breaker stayed closed.",
		with.fails, with.calls, without.fails)
	return nil
}

// frame plays and draws one column of the charts.
func (s *fleetStory) frame(ctx context.Context) error {
	if err := offer(ctx, fleetRate, fleetFrame, &s.with.crowd, &s.without.crowd); err != nil {
		return err
	}
	for _, e := range s.events.take() {
		replica := slices.Index(s.with.addrs, e.Endpoint)
		if replica >= 0 {
			e.Endpoint = fmt.Sprint("replica ", replica+1)
		}
		s.st.report(e)
		if e.Policy == interceptor.PolicyBreaker {
			return fmt.Errorf("the method's breaker turned %s", e.To)
		}
		if replica == badReplica {
			s.ejected = e.To == interceptor.StateEjected
		}
	}

	// A row is full at a little more than what each of the good replicas gets.
	full := 1.1 * fleetRate * fleetFrame.Seconds() / (replicas - 1)
	panel := []string{"", screen.Margin + s.st.Paint(screen.Strong, "Calls to each replica")}
	draw := func(i int, name string, n int, tone screen.Tone, note string) {
		row := &s.rows[i]
		row.columns = append(row.columns, screen.Column{Height: float64(n) / full, Tone: tone})
		chart := s.st.Chart(row.columns[max(0, len(row.columns)-fleetWidth):], fleetWidth, 1)[0]
		panel = append(panel, fmt.Sprintf("%s%-13s%s %s", screen.Margin, name, chart, note))
	}
	for i, replica := range s.with.replicas {
		tone, note := screen.Good, ""
		if replica.fault.Load().failRate > 0 {
			tone = screen.Bad
		}
		if i == badReplica && s.ejected {
			note = s.st.Paint(screen.Wary, "left out")
		}
		draw(i, fmt.Sprint("replica ", i+1), int(replica.hellos.Swap(0)), tone, note)
	}
	panel = append(panel, "", screen.Margin+s.st.Paint(screen.Strong, "Calls that failed"))
	for i, f := range [...]*fleet{s.with, s.without} {
		calls, row := f.take(), &s.rows[replicas+i]
		fails := len(calls) - len(calls.With(screen.Served))
		row.calls, row.fails = row.calls+len(calls), row.fails+fails
		draw(replicas+i, [...]string{"Spillway", "round_robin"}[i], fails, screen.Bad, fmt.Sprintf("%d of %d", row.fails, row.calls))
	}
	s.st.Show(panel...)
	return nil
}
