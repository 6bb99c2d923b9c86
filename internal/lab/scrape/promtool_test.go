//go:build integration

package scrape

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	assert.NoError(t, err, "%s", out)
}

func TestAlertsFireWhenTheyShould(t *testing.T) { promtool(t, "", "test", "rules", alertTests) }

func TestAScrapeKeepsPrometheusConventions(t *testing.T) { promtool(t, scrape(t), "check", "metrics") }
