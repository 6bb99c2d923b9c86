package interceptor

import "sync/atomic"

// raise sets peak to n, if that is higher.
func raise(peak *atomic.Int64, n int64) {
	for old := peak.Load(); n > old && !peak.CompareAndSwap(old, n); {
		old = peak.Load()
	}
}

// countsByReason leaves out the reasons that never came up.
func countsByReason(counters []atomic.Uint64) (counts map[Reason]uint64) {
	for reason := range counters {
		if n := counters[reason].Load(); n > 0 {
			if counts == nil {
				counts = make(map[Reason]uint64)
			}
			counts[Reason(reason)] = n
		}
	}
	return counts
}

// failureRate is failed as a share of served and failed, or zero if none failed.
func failureRate(served, failed uint64) float64 {
	if failed == 0 {
		return 0
	}
	return float64(failed) / float64(served+failed)
}
