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
	if tlsConfig == nil && a.TLS {
		tlsConfig = &tls.Config{MinVersion: tls.VersionTLS12}
	}
	if tlsConfig != nil && tlsConfig.ServerName == "" {
		tlsConfig = tlsConfig.Clone()
		tlsConfig.ServerName = a.Host()
	}
	return &redis.Options{
		Network:                  a.Network,
		Addr:                     a.Addr,
		Username:                 a.Username,
		Password:                 a.Password,
		DB:                       a.DB,
		TLSConfig:                tlsConfig,
		Protocol:                 2,
		MaxRetries:               -1,
		DialerRetries:            1,
		ContextTimeoutEnabled:    true,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

// Host is the name or IP address in Addr, and "localhost" where there is none.
func (a Address) Host() string {
	if host, _, err := net.SplitHostPort(a.Addr); err == nil && host != "" && a.Network != "unix" {
		return host
	}
	return "localhost"
}
