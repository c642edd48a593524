package launch

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
)

// Build describes a server program.
type Build struct {
	Path     string
	Version  string // its own: "7.0.15", or Valkey's "9.1.0"
	IsValkey bool

	major, minor int // the Redis release whose commands it has
}

// AtLeast reports whether the server has the features of that Redis release.
// Valkey counts as 7.2, the release that it forked from and reports in INFO.
func (b Build) AtLeast(major, minor int) bool {
	return b.major > major || b.major == major && b.minor >= minor
}

// Find identifies a server program, given by its path or by its name on PATH.
func Find(name string) (Build, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return Build{}, err
	}
	// A server runs in a directory of its own.
	path, err = filepath.Abs(path)
	if err != nil {
		return Build{}, err
	}
	banner, err := exec.Command(path, "--version").Output()
	if err != nil {
		return Build{}, fmt.Errorf("%s --version: %w", path, err)
	}
	match := regexp.MustCompile(` v=((\d+)\.(\d+)\S*)`).FindStringSubmatch(string(banner))
	if match == nil {
		return Build{}, fmt.Errorf("%s is not a Redis server: its version is %q", path, banner)
	}
	build := Build{Path: path, Version: match[1], IsValkey: !strings.HasPrefix(string(banner), "Redis"), major: 7, minor: 2}
	if !build.IsValkey {
		build.major, _ = strconv.Atoi(match[2])
		build.minor, _ = strconv.Atoi(match[3])
	}
	return build, nil
}
