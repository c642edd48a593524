// Package steps tests the actions paginate and gradual, by the built binary in front of real servers.
package steps
