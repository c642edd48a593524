package topology

import (
	"bytes"
	"net"
	"strconv"
	"strings"
)

// Redirect is a MOVED or ASK error.
type Redirect struct {
	Ask  bool
	Slot int
	// Addr is in the form of Node. It is empty if the node has no
	// endpoint to announce, and only then is Port set.
	Addr, Port string
}

// ParseRedirect reads an error line, with or without its "-" and CRLF, that the
// node at the address from has sent.
func ParseRedirect(errorLine []byte, from string) (Redirect, bool) {
	line := bytes.TrimPrefix(errorLine, []byte("-"))
	rest, isMoved := bytes.CutPrefix(line, []byte("MOVED "))
	rest, isAsk := bytes.CutPrefix(rest, []byte("ASK "))
	if isMoved == isAsk {
		return Redirect{}, false
	}
	slotText, endpoint, _ := strings.Cut(string(bytes.TrimRight(rest, "\r\n")), " ")
	slot, err := strconv.ParseUint(slotText, 10, 16)
	colon := strings.LastIndexByte(endpoint, ':') // Redis writes IPv6 without brackets
	if err != nil || slot >= SlotCount || colon < 0 || strings.Contains(endpoint, " ") {
		return Redirect{}, false
	}
	host, port := strings.Trim(endpoint[:colon], "[]"), endpoint[colon+1:]
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return Redirect{}, false
	}
	redirect := Redirect{Ask: isAsk, Slot: int(slot)}
	if host == "" { // "the host that you reached me at"
		host, _, _ = net.SplitHostPort(from)
	}
	if host != "" && host != "?" && port != "0" {
		redirect.Addr = net.JoinHostPort(host, port)
	} else {
		redirect.Port = port
	}
	return redirect, true
}
