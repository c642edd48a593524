package demo

import (
	"bufio"
	"bytes"
	"time"

	"github.com/alicebob/miniredis/v2/server"

	"github.com/respguard/respguard/internal/redis/resp"
)

const (
	slowToMeasure = 256 << 10 // bytes
	estimateTTL   = time.Minute
)

// estimate is the size that a big key had lately.
type estimate struct {
	bytes int
	until time.Time
}

// memoryUsage answers MEMORY USAGE. miniredis takes no SAMPLES and always walks
// the whole key, which would stall it as the refused reads would have. So, unless
// asked to be exact, a key that was big a moment ago gets that figure again.
func (s *Store) memoryUsage(peer *server.Peer, key string, exact bool) {
	s.mu.Lock()
	known := s.estimates[key]
	s.mu.Unlock()
	if !exact && time.Now().Before(known.until) && s.redis.Exists(key) {
		peer.WriteInt(known.bytes)
		return
	}
	size, exists := s.measure(key)
	s.mu.Lock()
	delete(s.estimates, key)
	if size >= slowToMeasure {
		s.estimates[key] = estimate{size, time.Now().Add(estimateTTL)}
	}
	s.mu.Unlock()
	if exists {
		peer.WriteInt(size)
	} else {
		peer.WriteNull()
	}
}

// measure asks miniredis itself about a key in database 0.
func (s *Store) measure(key string) (size int, exists bool) {
	var raw bytes.Buffer
	asker := server.NewPeer(bufio.NewWriter(&raw))
	s.peers.Store(asker, &peerState{direct: true})
	defer s.peers.Delete(asker)
	s.redis.Server().Dispatch(asker, []string{"MEMORY", "USAGE", key})
	asker.Flush()
	reply, _ := resp.ParseValue(raw.Bytes())
	return int(reply.Int), reply.Type == ':'
}
