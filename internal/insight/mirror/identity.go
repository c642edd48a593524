package mirror

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
)

// ErrUpstream is wrapped by the error for a mirror that leads back to the upstream.
var ErrUpstream = errors.New("the mirror is the upstream itself")

// identity is what tells one server from every other in its INFO. A proxy forwards INFO, so this
// also finds the upstream behind any respguard, including this one.
type identity struct {
	runID  string
	replID string // shared by a primary and its replicas
}

func identityIn(info string) identity {
	var id identity
	for line := range strings.Lines(info) {
		switch name, value, _ := strings.Cut(strings.TrimSpace(line), ":"); name {
		case "run_id":
			id.runID = value
		case "master_replid":
			id.replID = value
		}
	}
	return id
}

// checkIdentity returns nil if copies may be sent to the server.
func (m *Mirror) checkIdentity(ctx context.Context, server syncConn) error {
	info, err := server.text("INFO")
	if err != nil && !resp.KindOf(err).Rejected() {
		return err
	}
	own := identityIn(info)
	if own.runID == "" {
		return m.checkByClientList(ctx, server)
	}
	layout, primaries, err := m.upstreamIdentities(ctx)
	switch {
	case resp.KindOf(err).Rejected():
		return m.checkByClientList(ctx, server)
	case err != nil:
		return fmt.Errorf("cannot tell the mirror from the upstream while that does not answer: %w", err)
	}
	readsOnly := m.settings.Traffic == config.TrafficReads && layout.Kind != topology.Cluster
	for i, primary := range primaries {
		switch addr := layout.Shards[i].Primary.Addr; {
		case own.runID == primary.runID:
			return fmt.Errorf("%w: %v leads to the same server as %s, so every write would run twice", ErrUpstream, m.settings.Address, addr)
		case own.replID != "" && own.replID == primary.replID && !readsOnly:
			return fmt.Errorf("%w: %v replicates with %s, so a failover would make every write run twice", ErrUpstream, m.settings.Address, addr)
		}
	}
	return nil
}

// upstreamIdentities asks every primary. One that does not answer gets an empty identity: it
// cannot be the mirror, which does answer.
func (m *Mirror) upstreamIdentities(ctx context.Context) (*topology.Layout, []identity, error) {
	layout, err := m.upstream.Discover(ctx)
	if err != nil {
		return nil, nil, err
	}
	identities, errs := make([]identity, len(layout.Shards)), make([]error, len(layout.Shards))
	var asking sync.WaitGroup
	for i, shard := range layout.Shards {
		asking.Go(func() {
			errs[i] = m.upstream.Visit(ctx, shard.Node(), func(ctx context.Context, client *redis.Client) error {
				info, err := client.Info(ctx).Result()
				identities[i] = identityIn(info)
				return err
			})
		})
	}
	asking.Wait()
	answered := false
	for _, err := range errs {
		if resp.IsReply(err) {
			return nil, nil, err
		}
		answered = answered || err == nil
	}
	if !answered || ctx.Err() != nil {
		return nil, nil, errors.Join(errors.Join(errs...), ctx.Err())
	}
	return layout, identities, nil
}

// checkByClientList is the fallback when either server denies INFO. It opens a connection to the
// upstream, which needs no login, and looks for that in the mirror's CLIENT LIST.
func (m *Mirror) checkByClientList(ctx context.Context, server syncConn) error {
	node, err := m.upstream.Locate(ctx)
	if err != nil {
		return err
	}
	marker, err := m.upstream.Dial(ctx, node)
	if err != nil {
		return fmt.Errorf("cannot tell the mirror from the upstream while that does not answer: %w", err)
	}
	defer func() { _ = marker.Close() }()
	defer context.AfterFunc(ctx, func() { _ = marker.Close() })()
	// Any reply shows that the server has taken the connection on.
	if _, err := (syncConn{conn: marker, timeout: m.upstream.Timeout}).text("PING"); err != nil && !resp.IsReply(err) {
		return err
	}

	same := marker.RemoteAddr().String() == server.conn.RemoteAddr().String()
	clients, err := server.text("CLIENT", "LIST")
	if err != nil && !resp.KindOf(err).Rejected() {
		return err
	}
	listedAs := marker.LocalAddr().String()
	if node.Network == "unix" {
		listedAs = node.Addr + ":0"
	}
	for line := range strings.Lines(clients) {
		isNew := strings.Contains(line, " age=0 ") || strings.Contains(line, " age=1 ")
		// Valkey puts a socket's path in brackets.
		same = same || isNew && (strings.Contains(line, " addr="+listedAs+" ") || strings.Contains(line, " addr=["+listedAs+"]"))
	}
	if same {
		return fmt.Errorf("%w: %v leads to the same server as %s, so every write would run twice", ErrUpstream, m.settings.Address, node.Addr)
	}
	if err != nil {
		m.warnOnce("the mirror is told from the upstream by its address alone; allow INFO to the logins in both addresses", zap.Error(err))
	}
	return nil
}
