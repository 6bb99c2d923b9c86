// Package demo tests the greeter and the live page with the programs that
// people use them with: Chromium and grpcurl. Run it with `make integration`.
package demo
