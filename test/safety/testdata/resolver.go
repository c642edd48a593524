package main

import (
	"context"
	"net"
	"os"
)

// This file is laid over cmd/respguard by a test, so that every lookup goes to that test's own name server.
func init() {
	net.DefaultResolver.PreferGo = true
	net.DefaultResolver.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", os.Getenv("TEST_NAME_SERVER"))
	}
}
