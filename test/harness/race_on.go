//go:build race

package harness

// RaceEnabled reports whether the tests run with the race detector.
const RaceEnabled = true
