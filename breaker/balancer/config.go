package balancer

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"time"

	"google.golang.org/grpc/serviceconfig"

	"github.com/spillway/spillway/breaker"
	"github.com/spillway/spillway/internal/check"
)

// Name selects the balancer in a service config:
//
//	{"loadBalancingConfig": [{"spillway": {}}]}
//
// The object may hold the fields of [Config], as in
// {"maxEjected": 0.3, "breaker": {"openFor": "10s"}}.
const Name = "spillway"

// Config holds the balancer's settings. The zero Config is fit for production.
type Config struct {
	// MaxEjected is the largest share of the connected endpoints that may be left
	// out, up to 0.9. Zero means 0.5, so the rest carry at most twice their load.
	MaxEjected float64
	// Breaker is each endpoint's breaker. It must act before the method's does,
	// so some of its zero fields mean other values than usual: OpenFor 1s,
	// MaxOpenFor 30s and Jitter 0.2, and for the Adaptive window Calls 10,
	// MinCalls 5, Period 200ms and FailureRate 0.7.
	Breaker breaker.Config
}

// Validate returns an error that names every bad field, or nil.
func (c Config) Validate() error {
	var bad check.List
	check.That(&bad, c.MaxEjected >= 0 && c.MaxEjected <= 0.9, "MaxEjected", c.MaxEjected, "a share from 0 to 0.9")
	bad.Nest("Breaker", c.withDefaults().Breaker.Validate())
	return bad.Err()
}

func (c Config) withDefaults() Config {
	c.MaxEjected = cmp.Or(c.MaxEjected, 0.5)
	b := &c.Breaker
	b.OpenFor = cmp.Or(b.OpenFor, time.Second)
	b.MaxOpenFor = cmp.Or(b.MaxOpenFor, max(b.OpenFor, 30*time.Second))
	b.Jitter = cmp.Or(b.Jitter, 0.2)
	if cmp.Or(b.Window, breaker.Adaptive) == breaker.Adaptive {
		b.Calls = cmp.Or(b.Calls, 10)
		b.MinCalls = cmp.Or(b.MinCalls, min(5, max(b.Calls, 0)))
		b.Period = cmp.Or(b.Period, 200*time.Millisecond)
		b.FailureRate = cmp.Or(b.FailureRate, 0.7)
	}
	return c
}

// ServiceConfig returns the JSON service config base, which may be empty, with
// this balancer in place of any that it names. Give the result to
// grpc.WithDefaultServiceConfig, once: a second use of that option silently
// replaces the first, retry policy and all.
func ServiceConfig(base string, cfg Config) (string, error) {
	if err := cfg.Validate(); err != nil {
		return "", fmt.Errorf("balancer: %w", err)
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte(cmp.Or(strings.TrimSpace(base), "{}")), &fields); err != nil {
		return "", fmt.Errorf("balancer: the service config is not a JSON object: %w", err)
	}
	// grpc reads these keys in any case.
	maps.DeleteFunc(fields, func(key string, _ json.RawMessage) bool {
		return strings.EqualFold(key, "loadBalancingConfig") || strings.EqualFold(key, "loadBalancingPolicy")
	})
	ours, err := json.Marshal([]map[string]jsonConfig{{Name: jsonOf(cfg)}})
	if err != nil {
		return "", fmt.Errorf("balancer: %w", err)
	}
	merged := map[string]json.RawMessage{"loadBalancingConfig": ours}
	maps.Copy(merged, fields)
	text, err := json.Marshal(merged)
	return string(text), err
}

// parsedConfig is a valid Config with its defaults.
type parsedConfig struct {
	serviceconfig.LoadBalancingConfig
	Config
}

// ParseConfig ignores unknown fields, as grpc asks of every balancer.
func (builder) ParseConfig(text json.RawMessage) (serviceconfig.LoadBalancingConfig, error) {
	var parsed jsonConfig
	err := json.Unmarshal(text, &parsed)
	cfg := parsed.config()
	if err = cmp.Or(err, cfg.Validate()); err != nil {
		return nil, fmt.Errorf("balancer: %w", err)
	}
	return parsedConfig{Config: cfg.withDefaults()}, nil
}
