// Package lazyfree knows the settings with which Redis frees big keys in the background, and
// watches whether the primaries have them on. It never changes one.
package lazyfree

import (
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/topology"
)

// Setting is a server setting that takes yes or no.
type Setting struct {
	Name  string
	Stall string // what happens while it is off, for people
}

// Pattern is a glob for CONFIG GET that matches every setting.
const Pattern = "*lazy*"

const lazyExpire = "lazyfree-lazy-expire"

// Settings lists them all. Redis 6.2 has each of them.
func Settings() []Setting {
	return []Setting{
		{"lazyfree-lazy-server-del", "overwriting a big key (SET, RENAME, a STORE) stalls Redis"},
		{lazyExpire, "a big key that expires stalls Redis"},
		{"lazyfree-lazy-eviction", "evicting a big key stalls Redis"},
		{"lazyfree-lazy-user-del", "a DEL in a script, or from a client that bypasses the proxy, stalls Redis"},
		{"lazyfree-lazy-user-flush", "FLUSHDB and FLUSHALL without ASYNC can stall Redis"},
		{"replica-lazy-flush", "a replica stalls as it drops its data for a full resync"},
	}
}

// Read asks a server for its settings, on a connection of its own.
func Read(ctx context.Context, endpoint *topology.Endpoint, node topology.Node) (values map[string]string, err error) {
	err = endpoint.Visit(ctx, node, func(ctx context.Context, client *redis.Client) (err error) {
		values, err = client.ConfigGet(ctx, Pattern).Result()
		return err
	})
	return values, err
}

// ExpiresLazily reports whether a reply to CONFIG GET shows lazyfree-lazy-expire to be on.
func ExpiresLazily(values map[string]string) bool { return values[lazyExpire] == "yes" }

// Off returns the settings that are off in a reply to CONFIG GET. One that the server lacks is not off.
func Off(values map[string]string) (off []Setting) {
	for _, setting := range Settings() {
		if values[setting.Name] == "no" {
			off = append(off, setting)
		}
	}
	return off
}

// Names returns the name of each setting.
func Names(settings []Setting) []string {
	names := make([]string, len(settings))
	for i, setting := range settings {
		names[i] = setting.Name
	}
	return names
}
