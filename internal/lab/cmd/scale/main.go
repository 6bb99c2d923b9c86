// Command scale times each feature at several sizes, and writes
// docs/benchmarks/scale.md. Run it from internal/lab.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/spillway/spillway/internal/lab/page"
	"github.com/spillway/spillway/internal/lab/scale"
)

func main() {
	log.SetFlags(0)
	flags := flag.NewFlagSet("scale", flag.ExitOnError)
	round := flags.Duration("time", 25*time.Millisecond, "how long each round lasts at least")
	only := flags.String("series", "", "run only the series that match this regular expression, and write no page")
	out := flags.String("out", "../../docs/benchmarks/scale.md", "the page to write")
	_ = flags.Parse(os.Args[1:]) // exits on error
	wanted, err := regexp.Compile(*only)
	if err != nil {
		log.Fatal(err)
	}

	testing.Init()
	if err := flag.Set("test.benchtime", "1x"); err != nil {
		log.Fatal(err)
	}
	tables := map[string]page.Table{}
	for _, series := range scale.All() {
		if !wanted.MatchString(series.Name) {
			continue
		}
		start := time.Now()
		table, err := series.Run(*round)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s, in %v\n\n%s\n\n", series.Name, time.Since(start).Round(time.Second), table)
		tables[series.Name] = table
	}
	if *only == "" {
		if err := scale.Report(*out, tables); err != nil {
			log.Fatal(err)
		}
	}
}
