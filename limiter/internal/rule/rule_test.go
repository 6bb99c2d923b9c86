package rule

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// Calls that come in waves leave windows in which many end and none starts. A
// route that forgot its class there would later give way to itself.
func TestRouteKeepsItsClassWhileNoCallStarts(t *testing.T) {
	const class, wave = 2, 100
	r := New(new(Group))
	for range wave {
		r.Start(0, 0, class)
	}
	for i := range wave {
		took := time.Duration(10+i) * time.Millisecond
		r.End(took, took, Served)
		assert.Equal(t, class, r.lowestClass())
	}
}
