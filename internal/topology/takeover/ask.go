package takeover

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/internal/topology"
)

// askTimeout bounds each question to the running process.
const askTimeout = 2 * time.Second

// Question asks a listener for its upstream. It is the first thing on its connection, in plain
// text even where clients use TLS.
//
// It is a command that no server has, with a NUL in its name. Redis's error quotes the name only
// up to the NUL. An older respguard, which does not know the Question, forwards it with a space
// for the NUL. The error then contains relayedName, which identifies that respguard.
const Question = "*1\r\n$18\r\nrespguard\x00upstream\r\n"

const (
	relayedName  = "respguard upstream"
	answerPrefix = "+UPSTREAM "
)

// Answer is the reply to the Question. It holds no login.
func Answer(upstream address.Address) []byte {
	upstream.Username = ""
	return []byte(answerPrefix + upstream.String() + "\r\n")
}

func askListener(ctx context.Context, at address.Address) owner {
	dialer := net.Dialer{Timeout: askTimeout}
	conn, err := dialer.DialContext(ctx, at.Network, at.Addr)
	if err != nil {
		return owner{}
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(askTimeout))
	_, _ = io.WriteString(conn, Question) // if it fails, no answer comes
	line, _ := bufio.NewReader(conn).ReadSlice('\n')
	if text, answered := strings.CutPrefix(string(line), answerPrefix); answered {
		if upstream, err := address.Parse(text); err == nil {
			return owner{isRespguard: true, upstream: &upstream}
		}
	}
	return owner{isRespguard: strings.Contains(string(line), relayedName)}
}

// adminStatus is what a running respguard's admin server says of its settings.
type adminStatus struct {
	listen   []string
	upstream address.Address
}

func (s *adminStatus) listensOn(at address.Address) bool {
	return slices.Contains(s.listen, at.String())
}

// getFromAdmin returns the body that the server on cfg.Admin has at path, whatever the status.
func getFromAdmin(ctx context.Context, cfg *config.Config, path string) ([]byte, error) {
	const maxBodyBytes = 4 << 20
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost"+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+cfg.AdminToken)
	client := http.Client{Timeout: askTimeout, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, cfg.Admin)
		},
	}}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(io.LimitReader(response.Body, maxBodyBytes))
}

// adminIsLeaving reports whether the process on cfg.Admin has gone or is shutting down, during
// which it keeps that port. Without its token it gives no reason for not being ready, so any counts.
func adminIsLeaving(ctx context.Context, cfg *config.Config) bool {
	body, err := getFromAdmin(ctx, cfg, "/readyz")
	if err != nil {
		taken, err := portInUse(cfg.Admin)
		return err == nil && !taken
	}
	return string(body) == "not ready: shutting down\n" || string(body) == "not ready\n"
}

// askAdmin returns nil if the server on cfg.Admin is not a respguard's, or does not take cfg's token.
func askAdmin(ctx context.Context, cfg *config.Config) *adminStatus {
	var stats struct {
		Listen   []string `json:"listen"`
		Upstream string   `json:"upstream"`
	}
	if body, err := getFromAdmin(ctx, cfg, "/api/v1/stats"); err != nil || json.Unmarshal(body, &stats) != nil {
		return nil
	}
	upstream, err := address.Parse(stats.Upstream)
	if err != nil {
		return nil
	}
	return &adminStatus{listen: stats.Listen, upstream: upstream}
}

// leadsToUpstream reports whether a client of the proxy at an address reaches one of cfg's primaries.
func leadsToUpstream(ctx context.Context, cfg *config.Config, proxy address.Address) bool {
	reached := runID(ctx, proxy.Options(nil))
	if reached == "" {
		return false
	}
	layout, err := topology.Discover(ctx, cfg)
	return err == nil && slices.ContainsFunc(layout.Shards, func(shard topology.Shard) bool {
		return runID(ctx, shard.Primary.Options(layout.TLS)) == reached
	})
}

// runID returns the random id of a server's process, or "" if it cannot be read.
func runID(ctx context.Context, options *redis.Options) string {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	client := redis.NewClient(options)
	defer client.Close()
	return client.InfoMap(ctx, "server").Item("Server", "run_id")
}
