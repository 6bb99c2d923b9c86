package limiter

import (
	"time"

	"github.com/spillway/spillway/internal/check"
)

const (
	defaultShedQueue      = 10_000
	defaultShedQueueBytes = 128 << 20
	defaultShedWait       = time.Second
	// routeCeiling bounds a route whose rule sets no limit. Healthy traffic does
	// not meet it.
	routeCeiling = 50_000
)

// ShedderConfig configures a [Shedder]. The zero value needs no tuning.
type ShedderConfig struct {
	// Limit is a fixed bound on the calls in flight over all routes, in addition
	// to each route's own. Zero means none.
	Limit int
	// Queue is how many calls may wait, and QueueBytes how large their requests
	// may be in all. Zero means 10,000 and 128 MiB. The calls that wait for any
	// one thing may take half of each.
	Queue, QueueBytes int
	// MaxWait is the longest that a call waits, as in a burst. Under overload it
	// is refused much sooner. Zero means 1s, or three times the route's latency
	// if that is longer; and at least 5s until a new limit has been confirmed.
	MaxWait time.Duration
}

// Validate returns an error that names every bad field.
func (c ShedderConfig) Validate() error {
	var bad check.List
	check.NotNegative(&bad, "Limit", c.Limit)
	check.NotNegative(&bad, "Queue", c.Queue)
	check.NotNegative(&bad, "QueueBytes", c.QueueBytes)
	check.NotNegative(&bad, "MaxWait", c.MaxWait)
	return bad.Err()
}

// RouteConfig configures a [Route].
type RouteConfig struct {
	// Limit is a fixed bound on the route's calls in flight. Zero means that the
	// shedder finds one when the route saturates.
	Limit int
}

// Validate returns an error that names every bad field.
func (c RouteConfig) Validate() error {
	var bad check.List
	check.NotNegative(&bad, "Limit", c.Limit)
	return bad.Err()
}
