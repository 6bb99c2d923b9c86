// Package interop holds the tests that set Spillway among other gRPC
// implementations: grpc-go's own interop cases, grpcurl, Node and Python. They
// have the build tag integration, and make integration runs them.
package interop
