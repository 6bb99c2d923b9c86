// Package soak holds the chaos test, which drives clients and servers through
// panics, cancels, resets, restarts and reloads, and then looks for what was
// leaked or lost. It runs for a few seconds by default, and for ten minutes
// under make soak.
package soak
