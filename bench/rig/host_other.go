//go:build !linux

package rig

import (
	"errors"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Unmeasured says what this system cannot measure.
const Unmeasured = "CPU per command and memory are measured on Linux only, so targets that need them are not judged."

func splitCores() (proxy, rest []int, err error) {
	return nil, nil, errors.New("that needs Linux")
}

func startOn(cmd *exec.Cmd, _ []int) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd.Start()
}

func cpuTime(int) (time.Duration, error) { return 0, errors.ErrUnsupported }

// Memory is not measured on this system.
func (p *Process) Memory() (resident, peak int64, err error) { return 0, 0, errors.ErrUnsupported }

// ResetPeak is not possible on this system.
func (p *Process) ResetPeak() error { return errors.ErrUnsupported }

// CPUModel names the processor, if the system does.
func CPUModel() string {
	model, _ := unix.Sysctl("machdep.cpu.brand_string")
	return model
}
