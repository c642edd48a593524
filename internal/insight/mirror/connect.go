package mirror

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
)

// maxAnswerBytes bounds a reply during the handshake. CLIENT LIST is the largest.
const maxAnswerBytes = 64 << 20

// connect returns a connection that is logged in, and is known not to lead to the upstream.
func (m *Mirror) connect(ctx context.Context) (_ net.Conn, err error) {
	layout, err := m.target.Discover(ctx)
	if err != nil {
		return nil, err
	}
	addr := m.settings.Address
	node := topology.Node{Network: addr.Network, Addr: addr.Addr}
	if layout.Kind == topology.Sentinel {
		node = layout.Shards[0].Node()
	}
	conn, err := m.target.Dial(ctx, node)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	defer func() {
		if err != nil {
			_ = conn.Close()
		}
	}()

	server := syncConn{conn: conn, timeout: m.target.Timeout}
	if addr.Username != "" || addr.Password != "" {
		login := []string{"AUTH", addr.Username, addr.Password}
		if addr.Username == "" {
			login = slices.Delete(login, 1, 2)
		}
		if _, err := server.text(login...); err != nil {
			return nil, err
		}
	}
	if err := m.checkIdentity(ctx, server); err != nil {
		return nil, err
	}
	if len(layout.Shards) > 1 {
		return nil, errors.New("the mirror is a node of a Cluster: run a second respguard in front of that Cluster, and mirror to it")
	}
	// Without this table, only commands that the proxy does not know are lost.
	_ = m.target.Visit(ctx, node, func(ctx context.Context, client *redis.Client) error {
		commands, err := topology.LoadCommands(ctx, client)
		m.commands.Store(commands)
		return err
	})
	return conn, nil
}

func (m *Mirror) tryLink(ctx context.Context) error {
	conn, err := m.connect(ctx)
	if err != nil {
		return err
	}
	return conn.Close()
}

// syncConn puts questions to a server one at a time. go-redis cannot do that here,
// as the answers must come from the very connection that the copies will take.
type syncConn struct {
	conn    net.Conn
	timeout time.Duration
}

// refusedError is an error reply.
type refusedError string

func (e refusedError) Error() string { return string(e) }

// RedisError marks it as go-redis marks its own error replies.
func (refusedError) RedisError() {}

// text returns the reply to a command that answers with a string.
func (a syncConn) text(words ...string) (string, error) {
	_ = a.conn.SetDeadline(time.Now().Add(a.timeout))
	defer func() { _ = a.conn.SetDeadline(time.Time{}) }()
	if _, err := a.conn.Write(resp.Command(words...)); err != nil {
		return "", err
	}
	for input := make([]byte, 0, 8<<10); len(input) < maxAnswerBytes; input = slices.Grow(input, 4<<10) {
		size, err := a.conn.Read(input[len(input):cap(input)])
		input = input[:len(input)+size]
		switch reply, whole := resp.ParseValue(input); {
		case reply.IsError():
			return "", refusedError(reply.Text)
		case whole > 0:
			return string(reply.Text), nil
		case err != nil:
			return "", fmt.Errorf("%s: %w", words[0], err)
		}
	}
	return "", fmt.Errorf("%s: the reply is longer than %d MiB", words[0], maxAnswerBytes>>20)
}
