// Package page writes the benchmark pages of the docs.
package page

import (
	"os"
	"path/filepath"
	"strings"
	"text/template"
)

// A Table is a Markdown table. Its first row is the heading.
type Table [][]string

// Add appends a row.
func (t *Table) Add(cells ...string) { *t = append(*t, cells) }

func (t Table) String() string {
	rows := make([]string, 0, len(t)+1)
	for i, cells := range t {
		rows = append(rows, "| "+strings.Join(cells, " | ")+" |")
		if i == 0 {
			rows = append(rows, strings.Repeat("|---", len(cells))+"|")
		}
	}
	return strings.Join(rows, "\n")
}

// Write fills a text/template with named tables and writes it to path, making
// the folder if need be.
func Write(path, layout string, tables map[string]Table) error {
	tmpl, err := template.New(path).Option("missingkey=error").Parse(layout)
	if err != nil {
		return err
	}
	var text strings.Builder
	if err := tmpl.Execute(&text, tables); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	return os.WriteFile(path, []byte(text.String()), 0o644)
}

// Judged marks a figure that misses its target.
func Judged(figure string, met bool) string {
	if met {
		return figure
	}
	return "**" + figure + "** ✗"
}
