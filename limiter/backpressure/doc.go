// Package backpressure makes a fast producer slow down for its consumer, or
// lose only what the consumer chose to lose. It works over any source of
// values; package flow connects it to gRPC streams.
//
// Most consumers need only a loop over [Stream.All], which lets the producer
// run a little ahead and cancels it when the loop is left:
//
//	for value, err := range stream.All() { ... }
//
// The other methods of a [Stream] choose what happens to the excess:
//
//	Subscribe      the producer waits until Request(n) asks for more
//	Buffer         a bounded buffer blocks, fails or drops
//	Conflate       only the latest value is kept
//	ConflateBy     only the latest value of each key is kept
//	CollectLatest  a new value cancels the work on the previous one
//
// Whatever is dropped is counted in [Stats]. Dropping never loses the last
// value or the error that ends the stream.
package backpressure
