// Package keyspace measures the keys on live servers without loading them.
package keyspace

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/keysize"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
)

const (
	maxRedirects = 5
	// ioBuffer lets a batch of commands, or its replies, pass in a system call or two.
	ioBuffer = 64 << 10
)

// Servers is the connections to one deployment. It is safe for concurrent use.
type Servers struct {
	Layout   *topology.Layout
	timeouts config.Timeouts

	mu      sync.Mutex
	closed  bool
	clients map[place]*redis.Client
	moved   map[int]string // slots that have changed hands since Layout was taken
}

type place struct {
	addr    string
	db      int
	replica bool
}

// Connect finds the servers behind cfg.Upstream.
func Connect(ctx context.Context, cfg *config.Config) (*Servers, error) {
	layout, err := topology.Discover(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return &Servers{Layout: layout, timeouts: cfg.Timeouts, clients: map[place]*redis.Client{}, moved: map[int]string{}}, nil
}

// Close ends every connection, and with them any command in flight.
func (s *Servers) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, client := range s.clients {
		_ = client.Close() // fails only when repeated
	}
}

func (s *Servers) client(at place) *redis.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	if client, ok := s.clients[at]; ok {
		return client
	}
	server := s.Layout.Shards[0].Primary // all share its login
	server.Addr, server.DB = at.addr, at.db
	options := server.Options(s.Layout.TLS)
	options.DialTimeout, options.ReadTimeout = s.timeouts.Connect, s.timeouts.Reply
	if options.ReadTimeout == 0 {
		options.ReadTimeout = -1 // go-redis's "no limit"
	}
	options.ReadBufferSize, options.WriteBufferSize = ioBuffer, ioBuffer
	if at.replica && s.Layout.Kind == topology.Cluster {
		options.OnConnect = func(ctx context.Context, conn *redis.Conn) error { return conn.ReadOnly(ctx).Err() }
	}
	client := redis.NewClient(options)
	s.clients[at] = client
	if s.closed {
		_ = client.Close()
	}
	return client
}

// release closes a client that a walk through many databases has done with.
func (s *Servers) release(at place) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if client, ok := s.clients[at]; ok {
		_ = client.Close()
		delete(s.clients, at)
	}
}

// senderTo returns a Sender that pipelines everything to one server.
func senderTo(client *redis.Client) keysize.Sender {
	return func(ctx context.Context, requests []keysize.Request) error {
		if len(requests) == 0 {
			return nil
		}
		pipe := client.Pipeline()
		for _, request := range requests {
			_ = pipe.Process(ctx, request.Cmd) // only queues
		}
		_, err := pipe.Exec(ctx)
		if err == nil {
			return nil
		}
		answered := false
		for _, request := range requests {
			cmdErr := request.Cmd.Err()
			if cmdErr != nil && !resp.IsReply(cmdErr) {
				return fmt.Errorf("%s: %w", client.Options().Addr, cmdErr)
			}
			answered = answered || cmdErr != nil
		}
		if !answered { // the login or SELECT failed, and nothing was sent
			return fmt.Errorf("%s: %w", client.Options().Addr, err)
		}
		return nil
	}
}

// Primaries returns a Sender that takes each request to the primary that holds
// its key in db. It follows a Cluster's redirects, and repeats nothing else.
func (s *Servers) Primaries(db int) keysize.Sender {
	return func(ctx context.Context, requests []keysize.Request) error {
		byOwner := map[string][]keysize.Request{}
		for _, request := range requests {
			addr, err := s.owner(request.Key)
			if err != nil {
				return err
			}
			byOwner[addr] = append(byOwner[addr], request)
		}
		for addr, batch := range byOwner {
			if err := senderTo(s.client(place{addr: addr, db: db}))(ctx, batch); err != nil {
				return err
			}
			for _, request := range batch {
				if err := s.follow(ctx, addr, db, request); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

func (s *Servers) owner(key string) (string, error) {
	slot := topology.Slot([]byte(key))
	s.mu.Lock()
	defer s.mu.Unlock()
	if addr, ok := s.moved[slot]; ok {
		return addr, nil
	}
	shard := s.Layout.ShardOf([]byte(key))
	if shard < 0 {
		return "", fmt.Errorf("no node of the Cluster serves slot %d", slot)
	}
	return s.Layout.Shards[shard].Primary.Addr, nil
}

func (s *Servers) follow(ctx context.Context, addr string, db int, request keysize.Request) error {
	for range maxRedirects {
		err := request.Cmd.Err()
		if !isRedirect(err) {
			return nil
		}
		redirect, ok := topology.ParseRedirect([]byte(err.Error()), addr)
		if !ok || redirect.Addr == "" {
			return fmt.Errorf("%s redirects to a node with no known address: %w", addr, err)
		}
		addr = redirect.Addr
		request.Cmd.SetErr(nil)
		again := []keysize.Request{request}
		if redirect.Ask {
			again = []keysize.Request{{Cmd: redis.NewStatusCmd(ctx, "ASKING")}, request}
		} else {
			s.mu.Lock()
			s.moved[redirect.Slot] = addr
			s.mu.Unlock()
		}
		if err := senderTo(s.client(place{addr: addr, db: db}))(ctx, again); err != nil {
			return err
		}
	}
	if err := request.Cmd.Err(); isRedirect(err) {
		return fmt.Errorf("the nodes disagree on who serves a slot: %w", err)
	}
	return nil
}

func isRedirect(err error) bool {
	return redis.HasErrorPrefix(err, "MOVED ") || redis.HasErrorPrefix(err, "ASK ")
}

// isGenericError reports whether a server has answered with the code ERR, in whatever words.
func isGenericError(err error) bool {
	return resp.IsReply(err) && strings.HasPrefix(err.Error(), "ERR")
}
