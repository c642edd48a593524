//go:build !linux

package rig

import "time"

// preciseTimer is Go's own timer, since kqueue counts nanoseconds.
type preciseTimer struct{}

func newPreciseTimer() (*preciseTimer, error) { return &preciseTimer{}, nil }

func (*preciseTimer) sleep(d time.Duration) error {
	time.Sleep(d)
	return nil
}

func (*preciseTimer) close() {}
