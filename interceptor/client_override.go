package interceptor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spillway/spillway/internal/check"
)

// Action is what an [Override] does to a breaker.
type Action uint8

const (
	// ForceOpen refuses every call.
	ForceOpen Action = iota + 1
	// ForceClosed lets every call through the breaker, whatever the results.
	ForceClosed
	// Reset closes the breaker and empties its window, once: when it is given to
	// [Client.Override], or first appears in a config. A forced breaker stays forced.
	Reset
)

var actions = check.Enum[Action]{"", "force_open", "force_closed", "reset"}

// String returns the action's name, such as "force_open".
func (a Action) String() string { return actions.Name(a) }

// MarshalText returns the action's name.
func (a Action) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads an action's name: force_open, force-open and ForceOpen are the same.
func (a *Action) UnmarshalText(text []byte) error {
	letters := strings.NewReplacer("_", "", "-", "", " ", "").Replace
	for _, name := range actions {
		if strings.EqualFold(letters(name), letters(string(text))) {
			text = []byte(name)
		}
	}
	return actions.Parse(a, text)
}

// An Override takes breakers out of the hands of their windows. Where several
// force one breaker, those set from code win over those in the config, and then
// the most specific. When the last one ends the breaker starts afresh, closed.
type Override struct {
	// Method is "pkg.Service" or "pkg.Service/Method". Empty means all.
	Method string
	// Target is a target as given to grpc.NewClient. Empty means all.
	Target string
	// Action is required.
	Action Action
	// Until is when the override ends. Zero means when it is lifted.
	Until time.Time
}

// Override applies o, in place of any earlier one from code with the same
// method and target. It outlasts [Client.Update].
func (c *Client) Override(o Override) error {
	if err := o.validate(); err != nil {
		return fmt.Errorf("interceptor: %w", err)
	}
	if o.Action == Reset {
		c.replaceOverride(o)
		c.apply(newResets(nil, []Override{o}))
	} else {
		c.replaceOverride(o, o)
		c.apply(nil)
	}
	return nil
}

// Lift ends the override from code that has the method and target of o, and
// reports whether there was one.
func (c *Client) Lift(o Override) bool {
	found := c.replaceOverride(o)
	c.apply(nil)
	return found
}

func (c *Client) replaceOverride(old Override, with ...Override) (found bool) {
	c.lock()
	defer c.unlock()
	next := *c.rules.Load()
	next.manual = slices.DeleteFunc(slices.Clone(next.manual), Override.expired)
	found = slices.ContainsFunc(next.manual, old.sameScope)
	next.manual = append(slices.DeleteFunc(next.manual, old.sameScope), with...)
	c.rules.Store(&next)
	return found
}

func (o Override) validate() error {
	var bad check.List
	check.That(&bad, o.Method == "" || ruleName.MatchString(o.Method), "Method", strconv.Quote(o.Method),
		`"pkg.Service", "pkg.Service/Method", or empty for all`)
	check.That(&bad, o.Action != 0, "Action", "not set", "one of force_open, force_closed, reset")
	actions.Check(&bad, "Action", o.Action)
	return bad.Err()
}

func (o Override) name() string { return strings.TrimPrefix(o.Method, "/") }

func (o Override) sameScope(other Override) bool {
	return o.name() == other.name() && o.Target == other.Target
}

func (o Override) expired() bool { return !o.Until.IsZero() && time.Until(o.Until) <= 0 }

func (o Override) forces() bool { return o.Action != Reset && !o.expired() }

// specificity orders overrides that cover the same method: by name, then by target.
func (o Override) specificity() int { return 2*len(o.name()) + min(len(o.Target), 1) }

func (m *clientMethod) covered(o Override) bool {
	name := strings.TrimPrefix(m.name, "/")
	return (o.Target == "" || o.Target == m.target.name) &&
		(o.Method == "" || o.name() == name || o.name() == serviceOf(name))
}

// overrideOf returns the override that forces m's breaker, or a zero one.
func (r *clientRules) overrideOf(m *clientMethod) (winner Override) {
	for _, list := range [...][]Override{r.manual, r.config.Overrides} {
		for _, o := range list {
			if o.forces() && m.covered(o) && o.specificity() >= winner.specificity() {
				winner = o
			}
		}
		if winner.Action != 0 {
			break
		}
	}
	return winner
}

// newResets returns the resets in next that previous did not have.
func newResets(previous, next []Override) []Override {
	return slices.DeleteFunc(slices.Clone(next), func(o Override) bool {
		return o.Action != Reset || o.expired() || slices.ContainsFunc(previous, func(p Override) bool {
			return p.Action == Reset && p.sameScope(o) && p.Until.Equal(o.Until)
		})
	})
}
