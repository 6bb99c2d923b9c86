// Package lab is the root of a module that measures Spillway beside its peers
// and holds the tests that need heavy dependencies or other programs. It is a
// module of its own so that none of those dependencies reach Spillway's users.
package lab
