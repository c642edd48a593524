// Package compat tests that, outside a guard's action, a client of the real
// binary gets what Redis would have sent it.
package compat
