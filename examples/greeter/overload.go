package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spillway/spillway/examples/greeter/internal/screen"
)

const (
	fewTranslators = 5
	capacity       = fewTranslators * int(time.Second/translateTime) // calls a second
	overloadFrame  = 200 * time.Millisecond                          // a column of the chart
	overloadWidth  = 50
)

var surge = []struct {
	say       string
	perSecond int
	frames    int
}{
	{"Traffic is at 60% of what a server can do.", capacity * 6 / 10, 12},
	{"A surge: three times what a server can do.", capacity * 3, 26},
	{"The surge ends.", capacity * 6 / 10, 12},
}

// A contender is a server under the surge, and what its callers have seen.
type contender struct {
	crowd
	name    string
	columns []screen.Column
	phases  []screen.Calls
}

// playOverload sends the same surge to a plain server and to a protected one.
// Both have plain clients, so the server's shedder does all the work.
func playOverload(ctx context.Context, st *stage) error {
	plain, err := st.pair(nil, plainServer(newGreeter(fewTranslators)))
	if err != nil {
		return err
	}
	protected, err := st.pair(nil, newServer(st.server, newGreeter(fewTranslators)))
	if err != nil {
		return err
	}
	return st.perform(ctx, func() error {
		without := &contender{name: "Plain gRPC", crowd: crowd{call: plain.SayHello}}
		with := &contender{name: "With Spillway", crowd: crowd{call: protected.SayHello}}
		defer without.leave()
		defer with.leave()

		st.Title("The same surge, without and with load shedding", fmt.Sprintf(
			"Two servers can each answer %d calls a second. Callers wait up to %s. The charts show the answers that came in time.",
			capacity, deadline))
		for _, phase := range surge {
			st.Say("%s", phase.say)
			without.phases, with.phases = append(without.phases, nil), append(with.phases, nil)
			for range phase.frames {
				if err := offer(ctx, phase.perSecond, overloadFrame, &without.crowd, &with.crowd); err != nil {
					return err
				}
				st.Show(append(without.frame(st, phase.perSecond), with.frame(st, phase.perSecond)...)...)
			}
		}
		st.Keep()
		return judgeSurge(st, without, with)
	})
}

// frame takes in the calls that have ended, and returns the contender's chart.
func (c *contender) frame(st *stage, offered int) []string {
	calls := c.take()
	c.phases[len(c.phases)-1] = append(c.phases[len(c.phases)-1], calls...)
	rate := func(o screen.Outcome) int { return len(calls.With(o)) * int(time.Second/overloadFrame) }

	column := screen.Column{Height: max(float64(rate(screen.Served))/float64(capacity), 0.01), Tone: screen.Good}
	if rate(screen.Failed) > rate(screen.Served) {
		column.Tone = screen.Bad
	}
	c.columns = append(c.columns, column)

	figure := func(tone screen.Tone, n int, label string) string {
		if n == 0 {
			tone = screen.Faint
		}
		return st.Paint(tone, fmt.Sprintf("%6d/s %s", n, label))
	}
	figures := []string{
		figure(screen.Normal, offered, "offered"),
		figure(screen.Good, rate(screen.Served), "served"),
		figure(screen.Wary, rate(screen.Refused), "refused"),
		figure(screen.Bad, rate(screen.Failed), "timed out"),
	}
	lines := []string{"", screen.Margin + st.Paint(screen.Strong, c.name)}
	for row, chart := range st.Chart(c.columns, overloadWidth, len(figures)) {
		lines = append(lines, screen.Margin+chart+figures[row])
	}
	return lines
}

func judgeSurge(st *stage, without, with *contender) error {
	const during, after = 1, 2
	possible := capacity * surge[during].frames / int(time.Second/overloadFrame)
	goodput := func(c *contender) int { return 100 * len(c.phases[during].With(screen.Served)) / possible }

	st.Print("", st.Paint(screen.Faint, screen.Margin+"In the surge    served  of capacity   median  refused  timed out"))
	for _, c := range [...]*contender{without, with} {
		calls := c.phases[during]
		served := calls.With(screen.Served)
		st.Print(fmt.Sprintf("%s%-14s%8d%12d%%%9s%9d%11d", screen.Margin, c.name,
			len(served), goodput(c), screen.Brief(served.Median()), len(calls.With(screen.Refused)), len(calls.With(screen.Failed))))
	}

	calm := with.phases[after]
	switch {
	case goodput(with) < 75 || goodput(with) < 2*goodput(without):
		return fmt.Errorf("in the surge the protected server did %d%% of what it can, and the plain one %d%%", goodput(with), goodput(without))
	case 10*len(calm.With(screen.Served)) < 8*len(calm):
		return fmt.Errorf("after the surge the protected server served only %d of %d calls", len(calm.With(screen.Served)), len(calm))
	}
	st.Say("The plain server worked for callers that had already given up. The protected one refused the excess and kept answering the rest.")
	return nil
}
