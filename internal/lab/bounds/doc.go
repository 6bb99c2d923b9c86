// Package bounds holds the tests that a million distinct method names, tenants
// or cache keys leave memory bounded. They are too slow for the race detector,
// so they have the build tag integration.
package bounds
