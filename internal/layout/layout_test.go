// Package layout_test checks what importing each package costs a program.
package layout_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const self = "github.com/spillway/spillway"

func TestPackagesCompileInOnlyTheModulesTheyNeed(t *testing.T) {
	grpc := modulesOf(t, "google.golang.org/grpc")
	allowed := map[string][]string{
		"interceptor": slices.Concat(grpc, []string{"github.com/grpc-ecosystem/go-grpc-middleware/v2"}),
	}
	for pkg, modules := range allowed {
		t.Run(pkg, func(t *testing.T) {
			assert.Subset(t, append(modules, self), modulesOf(t, self+"/"+pkg))
		})
	}
}

// modulesOf lists the modules that a program importing pkg compiles in.
func modulesOf(t *testing.T, pkg string) []string {
	t.Helper()
	var stderr strings.Builder
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", pkg)
	list.Stderr = &stderr
	out, err := list.Output()
	require.NoError(t, err, stderr.String())
	modules := slices.Compact(slices.Sorted(strings.FieldsSeq(string(out))))
	require.NotEmpty(t, modules)
	return modules
}
