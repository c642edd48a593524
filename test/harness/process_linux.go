package harness

import (
	"fmt"
	"os"
	"strings"
	"syscall"
)

// dieWithParent keeps a test binary that times out from leaving proxies behind.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

func residentKiB(pid int) (string, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "VmRSS:")
	kib, _, _ := strings.Cut(rest, "kB")
	return kib, err
}
