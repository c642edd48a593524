package keyspace

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/tools/listing"
)

// ErrGone marks a key that does not exist, or has changed while it was measured.
var ErrGone = errors.New("no such key")

// Measurement is the size of one key, or the reason why there is none.
type Measurement struct {
	listing.Sample
	Err error // ErrGone, or a server's refusal
}

// Measurer asks for sizes with commands that take constant time.
type Measurer struct {
	// Skim holds limits under which an exact length is not worth asking for.
	// Unlike the other questions, a length command counts as a use of the key,
	// and a scan that used every key would upset LRU and LFU eviction.
	Skim listing.Limits

	noMemory atomic.Bool
}

// MemoryForbidden reports whether a server has refused MEMORY USAGE. The bytes
// of a collection or a module's value are then unknown.
func (m *Measurer) MemoryForbidden() bool { return m.noMemory.Load() }

// questions are the commands about one key. Those not asked stay nil.
type questions struct {
	kind                *redis.StatusCmd
	ttl, memory, length *redis.IntCmd
}

// Measure sizes keys in two round trips. Where few keys have a TTL, rareTTLs
// asks for it only of those that may be big.
func (m *Measurer) Measure(ctx context.Context, send Sender, keys []string, rareTTLs bool) ([]Measurement, error) {
	asked := make([]questions, len(keys))
	requests := make([]Request, 0, 3*len(keys))
	ask := func(key string, args ...any) *redis.IntCmd {
		cmd := redis.NewIntCmd(ctx, args...)
		requests = append(requests, Request{key, cmd})
		return cmd
	}
	askMemory := !m.noMemory.Load()
	for i, key := range keys {
		var name any = key
		asked[i].kind = redis.NewStatusCmd(ctx, "TYPE", name)
		requests = append(requests, Request{key, asked[i].kind})
		if askMemory {
			asked[i].memory = ask(key, "MEMORY", "USAGE", name)
		}
		if !rareTTLs {
			asked[i].ttl = ask(key, "PTTL", name)
		}
	}
	if err := send(ctx, requests); err != nil {
		return nil, err
	}
	now := time.Now().UnixMilli()

	requests = requests[:0]
	results := make([]Measurement, len(keys))
	for i, key := range keys {
		q, r := &asked[i], &results[i]
		r.Key = []byte(key)
		if r.Err = m.readOutline(q, &r.Sample); r.Err != nil || m.provesSmall(&r.Sample) {
			continue
		}
		if name := command.ParseType([]byte(r.Type)).LengthCommand(); name != "" {
			q.length = ask(key, name, key)
		}
		if q.ttl == nil {
			q.ttl = ask(key, "PTTL", key)
		}
	}
	if err := send(ctx, requests); err != nil {
		return nil, err
	}
	for i := range results {
		r := &results[i]
		if r.Err == nil {
			r.Err = cmp.Or(readTTL(asked[i].ttl, &r.Sample, now), readLength(asked[i].length, &r.Sample))
		}
		if redis.HasErrorPrefix(r.Err, "WRONGTYPE") || isRedirect(r.Err) {
			r.Err = ErrGone
		}
	}
	return results, nil
}

func (m *Measurer) readOutline(q *questions, s *listing.Sample) error {
	kind, err := q.kind.Result()
	switch {
	case err != nil:
		return err
	case kind == "none":
		return ErrGone
	}
	s.Type = kind
	if q.memory == nil {
		return nil
	}
	s.Bytes, err = q.memory.Result()
	switch {
	case errors.Is(err, redis.Nil):
		return ErrGone
	case resp.KindOf(err).Forbidden(), isGenericError(err): // managed services have their own words for it
		m.noMemory.Store(true)
		return nil
	}
	return err
}

// provesSmall trusts memory only where it cannot be less than the length. A
// list may be compressed, and the estimate for a stream rests on a few nodes.
func (m *Measurer) provesSmall(s *listing.Sample) bool {
	if s.Bytes == 0 {
		return false
	}
	switch s.Type {
	case "string":
		return s.Bytes <= m.Skim.StringBytes
	case "hash", "set", "zset":
		return s.Bytes <= m.Skim.Elements && s.Bytes <= cmp.Or(m.Skim.CollectionBytes, s.Bytes)
	}
	return false
}

func readTTL(cmd *redis.IntCmd, s *listing.Sample, now int64) error {
	if s.TTL = listing.NoTTL; cmd == nil {
		return nil
	}
	millis, err := cmd.Result()
	if err == nil && millis < int64(listing.NoTTL) {
		return ErrGone
	}
	s.TTL, s.ExpiresAt = listing.TTL(millis), now+millis
	return err
}

func readLength(cmd *redis.IntCmd, s *listing.Sample) error {
	if cmd == nil {
		return nil
	}
	length, err := cmd.Result()
	switch {
	case err != nil:
		return err
	case s.Type == "string":
		s.Bytes = length
	case length == 0 && s.Type != "stream": // only a stream can be empty
		return ErrGone
	default:
		s.Elements = length
	}
	return nil
}
