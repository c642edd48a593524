// Package harness runs the real respguard binary for end-to-end tests.
package harness

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// binaryVariable names a ready-made binary to test in place of a fresh build.
const binaryVariable = "E2E_BINARY"

var (
	plainBinary = sync.OnceValues(func() (string, error) { return build("plain") })
	raceBinary  = sync.OnceValues(func() (string, error) { return build("race", "-race") })
)

// Binary returns the path of respguard, built once per test process. It has
// the race detector if the tests do.
func Binary(t testing.TB) string {
	t.Helper()
	return binary(t, false)
}

func binary(t testing.TB, plain bool) string {
	t.Helper()
	if path := os.Getenv(binaryVariable); path != "" {
		return path
	}
	get := plainBinary
	if RaceEnabled && !plain {
		get = raceBinary
	}
	path, err := get()
	if err != nil {
		t.Fatalf("building respguard: %v", err)
	}
	return path
}

// build compiles to a fixed path, so that go skips linking when nothing has
// changed, and returns a hard link that a later build cannot replace.
func build(variant string, flags ...string) (string, error) {
	out, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("finding the module: %w", err)
	}
	root := strings.TrimSpace(string(out))
	touchSources(root)

	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "respguard-e2e", fmt.Sprintf("%.8x", sha256.Sum256([]byte(root))), variant)
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return "", err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return "", err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", err
	}

	latest := filepath.Join(dir, "respguard")
	// Leaving out the debugger's tables makes linking faster. Stack traces do not need them.
	args := append([]string{"build", "-buildvcs=false", "-ldflags=-w", "-o", latest}, flags...)
	cmd := exec.Command("go", append(args, "./cmd/respguard")...)
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	removeStaleLinks(latest)
	own := latest + "." + strconv.Itoa(os.Getpid())
	return own, os.Link(latest, own)
}

// touchSources looks at every file of the product. go test reuses a result
// unless a file that the test process itself looked at has changed.
func touchSources(root string) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Name() == ".git" {
			return fs.SkipDir
		}
		_, _ = os.Stat(path)
		return nil
	})
}

// removeStaleLinks removes the links made by test processes that have ended.
func removeStaleLinks(latest string) {
	links, _ := filepath.Glob(latest + ".*")
	for _, link := range links {
		pid, err := strconv.Atoi(strings.TrimPrefix(link, latest+"."))
		if err == nil && (pid == os.Getpid() || syscall.Kill(pid, 0) != nil) {
			_ = os.Remove(link)
		}
	}
}
