package overload

import (
	"fmt"
	"image/color"
	"strings"

	"github.com/spillway/spillway/internal/lab/chart"
)

func goodputAxis() chart.Axis {
	return chart.Axis{Label: "goodput, of capacity", Max: 125, Ticks: []float64{0, 25, 50, 75, 100}, Format: "%g%%"}
}

// lines draws a line for each plotted contender that has a result in the scenario.
func (rs results) lines(scenario string, draw func(Result, *chart.Line)) []chart.Line {
	colors := []color.Color{chart.Grey, chart.Orange, chart.Green, chart.Purple, chart.Red, chart.Blue}
	var lines []chart.Line
	for i, name := range plotted() {
		r, ok := rs.get(featured, name, scenario)
		if !ok {
			continue
		}
		line := chart.Line{Name: strings.TrimSuffix(name, "-tuned"), Color: colors[i]}
		switch name {
		case none:
			line.Name, line.Dashed = "unprotected", true
		case spillway:
			line.Name, line.Bold = "Spillway", true
		}
		draw(r, &line)
		lines = append(lines, line)
	}
	return lines
}

func (rs results) sweepChart() chart.Chart {
	s, _ := scenarioNamed(sweep)
	return chart.Chart{
		Title: "Goodput as load rises: processor-bound handlers, peers tuned",
		X:     chart.Axis{Label: "offered load, in multiples of capacity", Min: s.Loads[0], Max: s.peak(), Ticks: s.Loads, Format: "%g×", Log: true},
		Panels: []chart.Panel{{Y: goodputAxis(), Lines: rs.lines(sweep, func(r Result, line *chart.Line) {
			for i, step := range r.Steps {
				line.Add(r.Scenario.Loads[i], 100*step.Goodput)
			}
		})}},
	}
}

func (rs results) timelineChart() chart.Chart {
	s, _ := scenarioNamed(surge)
	overTime := func(value func(Span) float64) []chart.Line {
		return rs.lines(surge, func(r Result, line *chart.Line) {
			for i, span := range r.Timeline {
				line.Add((float64(i)+0.5)*tick.Seconds()-r.Scenario.Before.Seconds(), value(span))
			}
		})
	}
	return chart.Chart{
		Title: fmt.Sprintf("A surge from %g× to %g× (shaded): processor-bound handlers, peers tuned", calmLoad, s.peak()),
		X: chart.Axis{
			Label: "time from the start of the surge", Format: "%g s",
			Min: -s.Before.Seconds(), Max: (s.During + s.After).Seconds(), Ticks: []float64{-2, 0, 2, 4, 6, 8},
		},
		Shade: [2]float64{0, s.During.Seconds()},
		Panels: []chart.Panel{
			{Y: goodputAxis(), Lines: overTime(func(s Span) float64 { return 100 * s.Goodput })},
			{
				Y:     chart.Axis{Label: "calls that time out", Min: -2, Max: 104, Ticks: []float64{0, 25, 50, 75, 100}, Format: "%g%%"},
				Lines: overTime(func(s Span) float64 { return 100 * s.TimedOut }),
			},
		},
	}
}
