package route

import "math/bits"

// PinReason is a reason why a client needs a dedicated link. Several can be combined with |.
type PinReason uint16

// The reasons, in the order in which they name a link in respguard_links.
const (
	PinSharingOff PinReason = 1 << iota
	PinTunnel               // its replies cannot be paired with its requests
	PinLoggedOut            // Redis has to reject its commands until it logs in
	PinTracking
	PinSubscription
	PinTransaction
	PinWatch
	PinWait     // WAIT answers for the writes of one connection
	PinClientID // the client, or another, has been told the link's id
	PinLogin    // it has changed its login or protocol on the link itself
	PinState    // it has set other state on the link
	PinUnknown  // it has run a command that the proxy does not know, which may have set state
	PinAdmin
	PinBlocking
	PinBulk // it moves enough data to delay others
	PinPause

	// LastingPins end only with RESET, or with the connection.
	LastingPins = PinSharingOff | PinTunnel | PinTracking | PinWait | PinClientID | PinLogin | PinState | PinUnknown | PinAdmin
	// PinsAgainstProbes leave state on the link that a command of the proxy's would disturb, or be disturbed by.
	PinsAgainstProbes = PinTunnel | PinTracking | PinSubscription | PinTransaction | PinState | PinUnknown
)

// String names the first of the reasons.
func (r PinReason) String() string {
	return [...]string{
		"sharing_off", "tunnel", "not_logged_in", "tracking", "subscription", "transaction", "watch", "wait",
		"client_id", "login", "connection_state", "unknown_command", "administration", "blocking", "bulk", "client_pause", "",
	}[bits.TrailingZeros16(uint16(r))]
}

// Pins is the reasons for which a client keeps its dedicated links between requests.
type Pins struct{ reasons PinReason }

// Has reports whether any of the given reasons holds.
func (p *Pins) Has(reasons PinReason) bool { return p.reasons&reasons != 0 }

// Any reports whether any reason holds.
func (p *Pins) Any() bool { return p.reasons != 0 }

// AnyBut reports whether a reason other than the given ones holds.
func (p *Pins) AnyBut(reasons PinReason) bool { return p.reasons&^reasons != 0 }

// Add keeps the client on dedicated links for these reasons.
func (p *Pins) Add(reasons PinReason) { p.reasons |= reasons }

// Remove ends these reasons.
func (p *Pins) Remove(reasons PinReason) { p.reasons &^= reasons }
