// Package scrape tests Spillway's metrics as Prometheus sees them, and the alert
// rules on them.
package scrape
