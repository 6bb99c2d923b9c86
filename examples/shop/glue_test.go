package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// namesSpillway matches its packages, protect, and the variables that hold its values.
var namesSpillway = regexp.MustCompile(
	`\b(interceptor|breaker|limiter|fallback|flow|backpressure|metrics|client|server|info|prices|room)\.|\bprotect\(`)

// Glue is every line of glue.go, error checks and braces included, and every other
// line that names something of Spillway's. Imports, comments and blank lines are not counted.
func TestTheGlueIsUnderFortyLines(t *testing.T) {
	var glue []string
	for _, name := range []string{"glue.go", "shop.go", "main.go"} {
		source, err := os.ReadFile(name)
		require.NoError(t, err)
		_, afterImports, found := strings.Cut(string(source), "\n)")
		require.True(t, found)
		for line := range strings.Lines(afterImports) {
			code, _, _ := strings.Cut(line, "//")
			if code = strings.TrimSpace(code); code != "" && (name == "glue.go" || namesSpillway.MatchString(code)) {
				glue = append(glue, code)
			}
		}
	}
	t.Logf("%d lines:\n%s", len(glue), strings.Join(glue, "\n"))
	assert.Less(t, len(glue), 40)
}
