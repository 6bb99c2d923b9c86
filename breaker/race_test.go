//go:build race

package breaker_test

import "time"

// The race detector would spend a minute on an hour's 18 million calls, all from one goroutine.
const noiseFor = 3 * time.Minute
