// Command streams measures backpressure beside plain grpc-go, and writes
// docs/benchmarks/streams.md. Run it from internal/lab.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spillway/spillway/internal/lab/page"
	"github.com/spillway/spillway/internal/lab/streams"
)

var (
	rounds  = flag.Int("rounds", 15, "how many times each contestant is timed")
	only    = flag.String("parts", "", "measure only these parts, separated by commas, and keep the others' last results")
	results = flag.String("results", "results/streams.json", "where the last results are kept")
	out     = flag.String("out", "../../docs/benchmarks/streams.md", "the page to write, once every part has a result")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	tables := map[string]page.Table{}
	kept, err := os.ReadFile(*results)
	if err == nil {
		err = json.Unmarshal(kept, &tables)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, part := range streams.Parts() {
		if *only != "" && !slices.Contains(strings.Split(*only, ","), part.Name) {
			continue
		}
		if tables[part.Name], err = part.Run(max(*rounds, 1)); err != nil {
			return fmt.Errorf("%s: %w", part.Name, err)
		}
		fmt.Printf("%s\n\n%s\n\n", part.Name, tables[part.Name])
	}
	if kept, err = json.Marshal(tables); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(*results), 0o755), os.WriteFile(*results, kept, 0o644)); err != nil {
		return err
	}
	if len(tables) < len(streams.Parts()) {
		return nil
	}
	return streams.Report(*out, tables)
}
