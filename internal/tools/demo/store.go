// Package demo is the scene for `respguard demo`: an embedded server with a few
// big keys, a guided tour of the guards, and applications that keep it busy.
package demo

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"

	"github.com/respguard/respguard/internal/redis/address"
)

// Store is an in-memory stand-in for Redis, on a free loopback port.
type Store struct {
	redis *miniredis.Miniredis
	peers sync.Map // *server.Peer to *peerState

	mu        sync.Mutex
	received  map[string]bool // by name, the commands that have reached it
	estimates map[string]estimate
}

// peerState is what intercept must know of a connection. Only that connection's
// goroutine uses it.
type peerState struct {
	queueing bool // inside MULTI
	selected bool // has left database 0
	direct   bool // gets miniredis's own answers
}

// StartStore starts a store and fills it.
func StartStore() (*Store, error) {
	s := &Store{redis: miniredis.NewMiniRedis(), received: map[string]bool{}, estimates: map[string]estimate{}}
	if err := s.redis.Start(); err != nil {
		return nil, fmt.Errorf("start the embedded server: %w", err)
	}
	s.redis.Server().SetPreHook(s.intercept)
	if err := s.fill(); err != nil {
		s.Close()
		return nil, fmt.Errorf("fill the embedded server: %w", err)
	}
	return s, nil
}

// Address returns the store's own address.
func (s *Store) Address() address.Address {
	return address.Address{Network: "tcp", Addr: s.redis.Addr()}
}

// Close stops the store.
func (s *Store) Close() { s.redis.Close() }

// keepTime makes TTLs run out, which miniredis leaves to its caller.
func (s *Store) keepTime(ctx context.Context) {
	every(ctx, time.Second, func() { s.redis.FastForward(time.Second) })
}

// intercept answers as Redis does where miniredis would mislead the proxy or
// someone at redis-cli. It reports whether it has answered.
func (s *Store) intercept(peer *server.Peer, name string, args ...string) bool {
	state := s.stateOf(peer)
	if !state.queueing && s.redis.Server().IsRegisteredCommand(name) {
		s.mu.Lock()
		s.received[name] = true
		s.mu.Unlock()
	}
	usage := name == "MEMORY" && len(args) >= 2 && strings.EqualFold(args[0], "USAGE")
	sampled := usage && len(args) == 4 && strings.EqualFold(args[2], "SAMPLES")
	switch {
	case state.direct:
	case name == "MULTI" && len(args) == 0:
		state.queueing = true
	case name == "EXEC" || name == "DISCARD":
		state.queueing = false
	case name == "SELECT" && len(args) == 1:
		state.selected = args[0] != "0"
	case name == "HELLO" && len(args) == 0:
		protocol := "2"
		if peer.Resp3 {
			protocol = "3"
		}
		s.redis.Server().Dispatch(peer, []string{name, protocol})
		return true
	case (sampled || usage && len(args) == 2) && !state.queueing && !state.selected:
		s.memoryUsage(peer, args[1], sampled)
		return true
	case sampled:
		s.redis.Server().Dispatch(peer, []string{name, args[0], args[1]})
		return true
	case name == "CLIENT" && len(args) == 3 && strings.EqualFold(args[0], "SETINFO") && !state.queueing:
		peer.WriteOK()
		return true
	case name == "COMMAND" && len(args) > 0 && !state.queueing:
		peer.WriteError("ERR unknown subcommand") // it would send the full table, which redis-cli takes for COMMAND DOCS
		return true
	case name == "HSCAN" && !state.queueing && !state.selected:
		return s.scanHash(peer, args)
	}
	return false
}

func (s *Store) stateOf(peer *server.Peer) *peerState {
	stored, known := s.peers.LoadOrStore(peer, &peerState{})
	if !known {
		peer.OnDisconnect(func() { s.peers.Delete(peer) })
	}
	state, _ := stored.(*peerState)
	return state
}

// hasRun reports whether a command has ever reached the store outside MULTI.
func (s *Store) hasRun(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.received[name]
}

// scanHash answers HSCAN a page at a time. miniredis returns the whole hash.
func (s *Store) scanHash(peer *server.Peer, args []string) bool {
	count := "10"
	if len(args) == 4 && strings.EqualFold(args[2], "COUNT") {
		count = args[3]
	} else if len(args) != 2 {
		return false
	}
	cursor, cursorErr := strconv.Atoi(args[1])
	page, countErr := strconv.Atoi(count)
	fields, err := s.redis.HKeys(args[0])
	if cursorErr != nil || countErr != nil || err != nil || cursor < 0 || page < 1 {
		return false
	}
	fields = fields[min(cursor, len(fields)):]
	next := 0
	if len(fields) > page {
		fields, next = fields[:page], cursor+page
	}
	peer.WriteLen(2)
	peer.WriteBulk(strconv.Itoa(next))
	peer.WriteLen(2 * len(fields))
	for _, field := range fields {
		peer.WriteBulk(field)
		peer.WriteBulk(s.redis.HGet(args[0], field))
	}
	return true
}
