package launch

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"time"
)

// Host is the address that every server binds.
const Host = "127.0.0.1"

// Ports come from below the kernel's ephemeral range (32768 and up on Linux, 49152 on macOS),
// so that no outgoing connection or ":0" listener takes one while its server is down.
const (
	firstPort = 11000
	portCount = 10000
	// busOffset is the distance from a Cluster node's port to its bus port.
	busOffset = 10000
)

// Port is a loopback TCP port that is its holder's until Release, as is the Cluster bus port that goes with it.
type Port struct {
	Number int
	// claim is a UDP socket of the same number, which other processes can see and which the kernel drops if this one dies.
	claim net.PacketConn
}

// ReservePort picks a port that nothing listens on and nobody has reserved.
func ReservePort() (*Port, error) {
	var lastErr error
	for range 1000 {
		number := firstPort + rand.IntN(portCount)
		claim, err := net.ListenPacket("udp4", loopback(number))
		if err != nil {
			lastErr = err
			continue
		}
		lastErr = unused(number, number+busOffset)
		if lastErr == nil {
			return &Port{Number: number, claim: claim}, nil
		}
		claim.Close()
	}
	return nil, fmt.Errorf("no free port on %s: %w", Host, lastErr)
}

// Addr is the port as host:port.
func (p *Port) Addr() string { return loopback(p.Number) }

// Release lets others reserve the port.
func (p *Port) Release() { p.claim.Close() }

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

func loopback(port int) string { return net.JoinHostPort(Host, strconv.Itoa(port)) }
