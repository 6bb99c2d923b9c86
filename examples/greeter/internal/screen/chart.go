package screen

import (
	"fmt"
	"math"
	"strings"
)

// A Column is one moment of a chart.
type Column struct {
	// Height is a share of the chart's height.
	Height float64
	Tone   Tone
}

// Chart returns rows of text that hold the columns, padded to a width. Off a
// terminal it draws with ASCII, and a column whose tone is [Bad] with X.
func (s *Screen) Chart(columns []Column, width, rows int) []string {
	steps := []rune(s.either(" ▁▂▃▄▅▆▇█", " ..::++##"))
	full := len(steps) - 1
	// A gap at the top keeps charts of one row apart.
	tallest := float64(rows*full - 1)
	lines := make([]string, rows)
	for row := range lines {
		var b strings.Builder
		for _, column := range columns {
			height := int(math.Ceil(min(column.Height, 1)*tallest)) - (rows-1-row)*full
			cell := string(steps[min(max(height, 0), full)])
			if column.Tone == Bad && height > 0 {
				cell = s.either(cell, "X")
			}
			b.WriteString(s.Paint(column.Tone, cell))
		}
		lines[row] = fmt.Sprintf("%s%*s", &b, max(0, width-len(columns)), "")
	}
	return lines
}

// Bar returns a bar that fills a share of a width, padded to that width.
func (s *Screen) Bar(tone Tone, share float64, width int) string {
	filled := int(math.Ceil(min(max(share, 0), 1) * float64(width)))
	return s.Paint(tone, strings.Repeat(s.either("━", "#"), filled)) + strings.Repeat(" ", width-filled)
}
