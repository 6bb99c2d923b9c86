// Package flow puts backpressure on generated gRPC streams, on the client and in
// a handler, with no change to the .proto file.
//
// To receive, range over [Messages], or choose a strategy with [From]:
//
//	for price, err := range flow.Messages(stream) { ... }
//	for price, err := range flow.From(stream).Conflate().All() { ... }
//
// To send, hand a [backpressure.Stream] to [Send], or call [AwaitDemand] before
// the work of producing each message.
//
// All of it works against any gRPC peer: reading stops when demand runs out, and
// HTTP/2's window then stops the sender. Where both ends enable credits for the
// method, demand itself crosses the wire and the sender stops at exactly what
// was asked for.
package flow
