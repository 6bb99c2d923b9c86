package balancer

import (
	"time"

	"github.com/spillway/spillway/breaker"
)

// jsonConfig is a Config as a service config spells it.
type jsonConfig struct {
	MaxEjected float64     `json:"maxEjected,omitzero"`
	Breaker    jsonBreaker `json:"breaker,omitzero"`
}

type jsonBreaker struct {
	Window       breaker.Window `json:"window,omitzero"`
	Calls        int            `json:"calls,omitzero"`
	Period       duration       `json:"period,omitzero"`
	MinCalls     int            `json:"minCalls,omitzero"`
	FailureRate  float64        `json:"failureRate,omitzero"`
	SlowCall     duration       `json:"slowCall,omitzero"`
	SlowRate     float64        `json:"slowRate,omitzero"`
	OpenFor      duration       `json:"openFor,omitzero"`
	MaxOpenFor   duration       `json:"maxOpenFor,omitzero"`
	Jitter       float64        `json:"jitter,omitzero"`
	Probes       int            `json:"probes,omitzero"`
	ProbeTimeout duration       `json:"probeTimeout,omitzero"`
}

func jsonOf(c Config) jsonConfig {
	b := c.Breaker
	return jsonConfig{c.MaxEjected, jsonBreaker{
		Window:       b.Window,
		Calls:        b.Calls,
		Period:       duration(b.Period),
		MinCalls:     b.MinCalls,
		FailureRate:  b.FailureRate,
		SlowCall:     duration(b.SlowCall),
		SlowRate:     b.SlowRate,
		OpenFor:      duration(b.OpenFor),
		MaxOpenFor:   duration(b.MaxOpenFor),
		Jitter:       b.Jitter,
		Probes:       b.Probes,
		ProbeTimeout: duration(b.ProbeTimeout),
	}}
}

func (c jsonConfig) config() Config {
	b := c.Breaker
	return Config{c.MaxEjected, breaker.Config{
		Window:       b.Window,
		Calls:        b.Calls,
		Period:       time.Duration(b.Period),
		MinCalls:     b.MinCalls,
		FailureRate:  b.FailureRate,
		SlowCall:     time.Duration(b.SlowCall),
		SlowRate:     b.SlowRate,
		OpenFor:      time.Duration(b.OpenFor),
		MaxOpenFor:   time.Duration(b.MaxOpenFor),
		Jitter:       b.Jitter,
		Probes:       b.Probes,
		ProbeTimeout: time.Duration(b.ProbeTimeout),
	}}
}

// A duration is written with its unit, as in "1.5s". A bare number is an error.
type duration time.Duration

func (d duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

func (d *duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = duration(parsed)
	return err
}
