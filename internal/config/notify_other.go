//go:build !linux

package config

import (
	"errors"
	"os"
)

func newNotifier(string) (notifier, error) { return nil, errors.ErrUnsupported }

func hasWriter(*os.File) bool { return false }
