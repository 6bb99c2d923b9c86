// Package interceptor protects gRPC clients and servers. [NewClient] gives dial
// options that stop calling a failing dependency and answer with a fallback.
// [NewServer] gives server options that refuse what an overloaded server cannot
// serve in time. The zero config of each is a production config.
//
// A call passes the policies in this order:
//
//	client: fallback > your interceptors > timeout > throttle > breaker > bulkhead > credits > wire
//	server: wire > time waited > credits > your interceptors > shedder > demand > handler
//
// Health checks (grpc.health.v1.Health) pass every policy on both sides.
package interceptor
