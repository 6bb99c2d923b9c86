// Command cost times a healthy call through Spillway and its peers, and writes
// docs/benchmarks/cost.md. Run it from internal/lab.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/zeromicro/go-zero/core/logx"

	"github.com/spillway/spillway/internal/lab/cost"
	"github.com/spillway/spillway/internal/lab/page"
)

func main() {
	log.SetFlags(0)
	logx.Disable() // once linked in, go-zero prints statistics every minute
	flags := flag.NewFlagSet("cost", flag.ExitOnError)
	rounds := flags.Int("rounds", 7, "how many times each contestant is timed")
	length := flags.String("time", "100ms", "how long each timing lasts")
	only := flags.String("race", "", "run only the races whose names start with this, and write no page")
	out := flags.String("out", "../../docs/benchmarks/cost.md", "the page to write")
	_ = flags.Parse(os.Args[1:]) // exits on error

	testing.Init()
	if err := flag.Set("test.benchtime", *length); err != nil {
		log.Fatal(err)
	}
	tables := map[string]page.Table{}
	for _, race := range cost.Races() {
		if !strings.HasPrefix(race.Name, *only) {
			continue
		}
		table, err := race.Run(*rounds)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s\n\n%s\n\n", race.Name, table)
		tables[race.Name] = table
	}
	if *only == "" {
		if err := cost.Report(*out, tables); err != nil {
			log.Fatal(err)
		}
	}
}
