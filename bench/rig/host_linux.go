package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// maxCPUs is the size of the kernel's default affinity mask.
const maxCPUs = 1024

// splitCores gives the last core to the proxy, and moves this process to the others.
func splitCores() (proxy, rest []int, err error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, nil, err
	}
	for cpu := range maxCPUs {
		if allowed.IsSet(cpu) {
			rest = append(rest, cpu)
		}
	}
	if len(rest) < 2 {
		return nil, nil, errors.New("only one core is available")
	}
	proxy, rest = rest[len(rest)-1:], rest[:len(rest)-1]
	runtime.GOMAXPROCS(len(rest))
	// A thread born during the first pass may have an unpinned parent.
	for range 2 {
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return nil, nil, err
		}
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			if err := unix.SchedSetaffinity(id, cpuSet(rest)); err != nil && !errors.Is(err, unix.ESRCH) {
				return nil, nil, err
			}
		}
	}
	return proxy, rest, nil
}

func cpuSet(cores []int) *unix.CPUSet {
	var set unix.CPUSet
	for _, core := range cores {
		set.Set(core)
	}
	return &set
}

// startOn starts cmd on the given cores, or on ours if there are none. The child
// inherits them from this thread, so it never sees, or sizes itself for, any other.
func startOn(cmd *exec.Cmd, cores []int) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	if len(cores) == 0 {
		return cmd.Start()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var own unix.CPUSet
	if err := unix.SchedGetaffinity(0, &own); err != nil {
		return err
	}
	if err := unix.SchedSetaffinity(0, cpuSet(cores)); err != nil {
		return err
	}
	defer func() { _ = unix.SchedSetaffinity(0, &own) }() // it held a moment ago
	return cmd.Start()
}

// cpuTime is the time that all of a process's threads have run, ended ones too,
// from the scheduler's nanosecond clock.
func cpuTime(pid int) (time.Duration, error) {
	const schedulerClock = 2 // as clock_getcpuclockid(3) builds its id
	var ts unix.Timespec
	err := unix.ClockGettime(^int32(pid)<<3|schedulerClock, &ts)
	return time.Duration(ts.Nano()), err
}

// Memory is the process's resident size in bytes, now and at its peak.
func (p *Process) Memory() (resident, peak int64, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	if err != nil {
		return 0, 0, err
	}
	_, err = fmt.Sscan(field(string(status), "VmRSS")+" "+field(string(status), "VmHWM"), &resident, new(string), &peak)
	return resident << 10, peak << 10, err
}

// ResetPeak lowers the peak that Memory reports to the present size.
func (p *Process) ResetPeak() error {
	return os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", p.cmd.Process.Pid), []byte("5"), 0)
}

// CPUModel names the processor, if the system does.
func CPUModel() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	return strings.TrimSpace(field(string(info), "model name"))
}

// Unmeasured says what this system cannot measure.
const Unmeasured = ""
