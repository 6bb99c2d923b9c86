// Command fleet runs the fleet lab and writes its page. From internal/lab:
//
//	go run ./cmd/fleet                  every part
//	go run ./cmd/fleet chain retries    those parts; the page takes the rest from earlier runs
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"

	"github.com/spillway/spillway/internal/lab/fleet"
	"github.com/spillway/spillway/internal/lab/page"
)

func main() {
	log.SetFlags(0)
	fleet.ServeChild()
	results := flag.String("results", "results/fleet.json", "`file` that keeps each part's latest table")
	out := flag.String("page", "../../docs/benchmarks/fleet.md", "`file` for the page")
	flag.Parse()
	if err := run(flag.Args(), *results, *out); err != nil {
		log.Fatal(err)
	}
}

func run(names []string, results, out string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	parts, err := choose(names)
	if err != nil {
		return err
	}
	tables, err := read(results)
	if err != nil {
		return err
	}
	for _, part := range parts {
		table, err := part.Run(ctx)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return fmt.Errorf("%s: %w", part.Name, err)
		}
		fmt.Printf("%s\n\n", table)
		tables[part.Name] = table
		if err := write(results, tables); err != nil {
			return err
		}
	}
	if len(tables) < len(fleet.Parts()) {
		log.Print("the page is written once every part has run")
		return nil
	}
	return page.Write(out, fleet.Layout, tables)
}

func choose(names []string) (chosen []fleet.Part, err error) {
	all := fleet.Parts()
	if len(names) == 0 {
		return all, nil
	}
	for _, name := range names {
		i := slices.IndexFunc(all, func(p fleet.Part) bool { return p.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("the part is %q, want replicas, throttle, chain or retries", name)
		}
		chosen = append(chosen, all[i])
	}
	return chosen, nil
}

func read(path string) (map[string]page.Table, error) {
	tables := map[string]page.Table{}
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return tables, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &tables)
	}
	return tables, err
}

func write(path string, tables map[string]page.Table) error {
	text, err := json.Marshal(tables)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}
