// Package limiter bounds the work that a program takes on. A [Bulkhead] caps
// the calls in flight to a dependency, a [Shedder] refuses what an overloaded
// server cannot serve in time, and a [Throttle] holds back calls that such a
// server would refuse. Where they must choose, they refuse the lowest
// [Priority] first.
//
// The package knows nothing of gRPC; package interceptor puts it behind dial
// and server options.
package limiter
