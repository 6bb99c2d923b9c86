package wire

import "strings"

// IsHealthCheck reports whether the full method name belongs to the standard
// health service, which passes every policy and is no sample.
func IsHealthCheck(method string) bool {
	return strings.HasPrefix(method, "/grpc.health.v1.Health/")
}
