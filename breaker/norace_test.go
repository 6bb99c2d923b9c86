//go:build !race

package breaker_test

import "time"

const noiseFor = time.Hour
