package interceptor

import (
	"cmp"

	"github.com/spillway/spillway/internal/check"
)

// Mode says whether a policy acts. The zero Mode inherits from the less
// specific setting, and in the end is [Enforce].
type Mode uint8

const (
	// Enforce lets the policy act.
	Enforce Mode = iota + 1
	// Shadow lets the policy decide, count and report, and changes no call.
	Shadow
	// Off takes the policy out of the call's way.
	Off
)

var modes = check.Enum[Mode]{"", "enforce", "shadow", "off"}

// String returns the mode's name in lower case.
func (m Mode) String() string { return modes.Name(m) }

// MarshalText returns the mode's name.
func (m Mode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText reads a mode's name, in any case.
func (m *Mode) UnmarshalText(text []byte) error { return modes.Parse(m, text) }

// or returns the mode in force for a policy whose own mode is m, on a method
// whose mode for all policies is all.
func (m Mode) or(all Mode) Mode { return cmp.Or(m, all, Enforce) }
