//go:build !linux

package harness

import (
	"os/exec"
	"strconv"
	"syscall"
)

// dieWithParent asks for nothing: only Linux ties a child's life to its parent's.
func dieWithParent() *syscall.SysProcAttr { return nil }

func residentKiB(pid int) (string, error) {
	out, err := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output()
	return string(out), err
}
