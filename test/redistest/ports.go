package redistest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
	"time"
)

// Ports come from below the kernel's ephemeral range (32768 and up on Linux, 49152 on macOS),
// so that no outgoing connection or ":0" listener takes one while its server is down.
const (
	firstPort = 11000
	portCount = 10000
	// busOffset is the distance from a Cluster node's port to its bus port.
	busOffset = 10000
)

// FreePort returns a loopback TCP port that is the test's own until it ends, as is the Cluster bus
// port that goes with it. The claim is a UDP socket of the same number, which other test processes
// can see and which the kernel drops if this one dies.
func FreePort(t testing.TB) int {
	t.Helper()
	var lastErr error
	for range 1000 {
		port := firstPort + rand.IntN(portCount)
		claim, err := net.ListenPacket("udp4", loopback(port))
		if err != nil {
			lastErr = err
			continue
		}
		if lastErr = unused(port, port+busOffset); lastErr != nil {
			claim.Close()
			continue
		}
		t.Cleanup(func() { claim.Close() })
		return port
	}
	t.Fatalf("redistest: no free port: %v", lastErr)
	return 0
}

// unused asks by dialling. A trial listener would live on for a moment in any child being forked,
// and make the real one fail.
func unused(ports ...int) error {
	for _, port := range ports {
		if conn, err := net.DialTimeout("tcp4", loopback(port), time.Second); err == nil {
			conn.Close()
			return fmt.Errorf("port %d is in use", port)
		}
	}
	return nil
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
