package address

import (
	"crypto/tls"
	"net"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// Options returns go-redis options for work off the hot path. The client speaks RESP2, sends nothing
// but its login when it connects, obeys its context's deadline, and never repeats a command.
//
// It uses TLS when the address asks for it or tlsConfig is not nil. An address that names sentinels
// has no Addr: set it to a node's first.
func (a Address) Options(tlsConfig *tls.Config) *redis.Options {
	return &redis.Options{
		Network:                  a.Network,
		Addr:                     a.Addr,
		Username:                 a.Username,
		Password:                 a.Password,
		DB:                       a.DB,
		TLSConfig:                a.TLSConfig(tlsConfig),
		Protocol:                 2,
		MaxRetries:               -1,
		DialerRetries:            1,
		ContextTimeoutEnabled:    true,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

// TLSConfig returns the configuration for one dial to a: the newest form of base (see package certs),
// verifying a's host unless base names another. It is nil for plain text: no base, and no TLS in a.
func (a Address) TLSConfig(base *tls.Config) *tls.Config {
	switch {
	case base == nil && !a.TLS:
		return nil
	case base == nil:
		return &tls.Config{MinVersion: tls.VersionTLS12, ServerName: a.Host()}
	}
	config := base.Clone()
	if base.GetConfigForClient != nil {
		if newest, err := base.GetConfigForClient(nil); err == nil && newest != nil {
			config.RootCAs = newest.RootCAs
		}
	}
	if config.ServerName == "" {
		config.ServerName = a.Host()
	}
	return config
}

// Host is the name or IP address in Addr, and "localhost" where there is none.
func (a Address) Host() string {
	if host, _, err := net.SplitHostPort(a.Addr); err == nil && host != "" && a.Network != "unix" {
		return host
	}
	return "localhost"
}
