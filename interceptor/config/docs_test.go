package config_test

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/spillway/spillway/interceptor/config"
)

func TestTheManualMatchesTheLoader(t *testing.T) {
	manual, err := os.ReadFile("../../docs/config.md")
	require.NoError(t, err)
	sample := regexp.MustCompile("(?s)```yaml(.*?)```").FindSubmatch(manual)
	require.NotNil(t, sample)
	require.NoError(t, config.Load(saved(t, string(sample[1])), nil, nil))

	for _, probe := range []string{"client: {x: 1}", "server: {x: 1}", "client: {default: {x: 1}}", "server: {default: {x: 1}}"} {
		_, keys, _ := strings.Cut(faults(t, probe)[0], "want one of ")
		for key := range strings.SplitSeq(keys, ", ") {
			assert.True(t, strings.Contains(string(manual), "`"+key+"`"), "docs/config.md lacks the key %q", key) //nolint:testifylint // Contains would print the page
		}
	}
}
