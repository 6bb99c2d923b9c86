package interceptor

import (
	"sync"
	"time"

	"github.com/spillway/spillway/breaker"
)

// overloadLasts is how long a shed, or a success, says something about a server.
const overloadLasts = 2 * time.Second

// overloadSigns tells a server that is overloaded from one that is broken. The
// calls that it admitted before it began to shed may all time out, and a breaker
// that opened on those would take its goodput to nothing. A server that sheds and
// serves nothing is broken all the same. A healthy call touches none of this.
type overloadSigns struct {
	mu               sync.Mutex
	shed             bool
	served           uint64 // the method's count when it was last seen to grow
	shedAt, servedAt breaker.Instant
}

func (o *overloadSigns) noteShed() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.shed, o.shedAt = true, breaker.Now()
}

// explainTimeout reports whether the server has lately both shed and served calls.
func (o *overloadSigns) explainTimeout(served uint64) bool {
	now := breaker.Now()
	o.mu.Lock()
	defer o.mu.Unlock()
	if served > o.served {
		o.served, o.servedAt = served, now
	}
	return o.shed && served > 0 && now.Sub(o.shedAt) < overloadLasts && now.Sub(o.servedAt) < overloadLasts
}
