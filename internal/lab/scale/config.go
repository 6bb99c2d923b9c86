package scale

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/spillway/spillway/interceptor"
	"github.com/spillway/spillway/interceptor/config"
)

func configSeries() Series {
	return Series{"Config", "Methods, each with a rule", []int{1, 100, 1000, tracked}, []Job{
		{"`Client.Update`", "rule", func(tb testing.TB, n int) (func(), float64) {
			k, names := usedKit(tb, n)
			cfg := clientRules(names)
			return func() { must(tb, k.client.Update(cfg)) }, float64(n)
		}},
		{"`Server.Update`", "rule", serverUpdate},
		{"`Client.Update`, with overrides for rules", "override", func(tb testing.TB, n int) (func(), float64) {
			k, names := usedKit(tb, n)
			cfg := overrides(names)
			return func() { must(tb, k.client.Update(cfg)) }, float64(n)
		}},
		{"Client snapshot, with those overrides", "override", func(tb testing.TB, n int) (func(), float64) {
			k, names := usedKit(tb, n)
			must(tb, k.client.Update(overrides(names)))
			return func() { k.client.Snapshot() }, float64(n)
		}},
		{"`config.Load`", "rule", func(tb testing.TB, n int) (func(), float64) {
			path := configFile(tb, methodNames(n))
			return func() { must(tb, config.Load(path, nil, nil)) }, float64(n)
		}},
		{"Reload: read, check and apply", "rule", reload},
		{"The page's JSON", "rule", func(tb testing.TB, n int) (func(), float64) {
			k, names := usedKit(tb, n)
			must(tb, k.client.Update(clientRules(names)))
			return fetch(tb, livePage(tb, k), "/?format=json"), float64(n)
		}},
	}}
}

func clientRules(names []string) interceptor.ClientConfig {
	cfg := interceptor.ClientConfig{Methods: map[string]interceptor.ClientPolicy{}, Logger: silent}
	for _, name := range names {
		cfg.Methods[name] = interceptor.ClientPolicy{Timeout: time.Second}
	}
	return cfg
}

func overrides(names []string) interceptor.ClientConfig {
	cfg := interceptor.ClientConfig{Logger: silent}
	for _, name := range names {
		cfg.Overrides = append(cfg.Overrides, interceptor.Override{Method: name, Action: interceptor.ForceOpen})
	}
	return cfg
}

func serverUpdate(tb testing.TB, n int) (func(), float64) {
	k, names := usedKit(tb, n)
	cfg := interceptor.ServerConfig{Methods: map[string]interceptor.ServerPolicy{}}
	for _, name := range names {
		cfg.Methods[name] = interceptor.ServerPolicy{Limit: 100}
	}
	return func() { must(tb, k.server.Update(cfg)) }, float64(n)
}

// reload times the first act of Watch, which is the same as each later one but waits for no poll.
func reload(tb testing.TB, n int) (func(), float64) {
	k, names := usedKit(tb, n)
	path := configFile(tb, names)
	return func() {
		ctx, stop := context.WithCancel(tb.Context())
		defer stop()
		must(tb, config.Watch(ctx, path, config.Options{Client: k.client, Server: k.server}))
	}, float64(n)
}

func configFile(tb testing.TB, names []string) string {
	text := []byte("client:\n  methods:\n")
	for _, name := range names {
		text = fmt.Appendf(text, "    %s: {timeout: 250ms, breaker: {open_for: 5s}}\n", name)
	}
	path := filepath.Join(tb.TempDir(), "spillway.yaml")
	must(tb, os.WriteFile(path, text, 0o600))
	return path
}
