package keyspace

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/respguard/respguard/internal/redis/keysize"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/tools/listing"
)

// Measurement is the size of one key, or the reason why there is none.
type Measurement struct {
	listing.Sample
	Err error // keysize.ErrGone, or a server's refusal
}

// Measurer asks for sizes with commands that take constant time.
type Measurer struct {
	// ExactAbove holds the limits under which an exact length is not asked for. Unlike the other
	// questions, a length command counts as a use of the key, and a scan that used every key would
	// upset LRU and LFU eviction.
	ExactAbove listing.Limits

	noMemory atomic.Bool
}

// MemoryForbidden reports whether a server has refused MEMORY USAGE. The bytes
// of a collection or a module's value are then unknown.
func (m *Measurer) MemoryForbidden() bool { return m.noMemory.Load() }

// Measure sizes keys in two round trips. Where few keys have a TTL, rareTTLs
// asks for it only of those that may be big.
func (m *Measurer) Measure(ctx context.Context, send keysize.Sender, names []string, rareTTLs bool) ([]Measurement, error) {
	first, second := keysize.Type|keysize.TTL, keysize.Length
	if rareTTLs {
		first, second = keysize.Type, keysize.Length|keysize.TTL
	}
	if !m.noMemory.Load() {
		first |= keysize.Memory
	}
	keys := keysize.Keys(names)
	if err := keysize.Ask(ctx, send, keys, func(*keysize.Key) keysize.Questions { return first }); err != nil {
		return nil, err
	}
	now := time.Now().UnixMilli()
	for i := range keys {
		m.checkMemoryError(&keys[i])
	}
	err := keysize.Ask(ctx, send, keys, func(k *keysize.Key) keysize.Questions {
		if m.provesSmall(k) {
			return 0
		}
		return second
	})
	if err != nil {
		return nil, err
	}
	results := make([]Measurement, len(keys))
	for i := range keys {
		results[i] = measurementOf(&keys[i], now)
	}
	return results, nil
}

// checkMemoryError lets the measuring go on without MEMORY USAGE if the server
// refuses that. Any other failure of it is a failure of the key.
func (m *Measurer) checkMemoryError(k *keysize.Key) {
	switch err := k.MemoryErr; {
	case err == nil || k.Err != nil:
	case resp.KindOf(err).Forbidden(), isGenericError(err): // managed services have their own words for it
		m.noMemory.Store(true)
	default:
		k.Err = err
	}
}

// provesSmall trusts memory only where it cannot be less than the length. A
// list may be compressed, and the estimate for a stream rests on a few nodes.
func (m *Measurer) provesSmall(k *keysize.Key) bool {
	if k.Memory == 0 {
		return false
	}
	switch k.Type {
	case "string":
		return k.Memory <= m.ExactAbove.StringBytes
	case "hash", "set", "zset":
		return k.Memory <= m.ExactAbove.Elements && k.Memory <= cmp.Or(m.ExactAbove.CollectionBytes, k.Memory)
	}
	return false
}

func measurementOf(k *keysize.Key, nowMillis int64) Measurement {
	r := Measurement{Err: cmp.Or(k.Err, k.LengthErr)}
	if isRedirect(r.Err) {
		r.Err = keysize.ErrGone
	}
	r.Sample = listing.Sample{Key: []byte(k.Name), Type: k.Type, Bytes: k.Memory, TTL: listing.TTL(k.TTLMillis), ExpiresAt: nowMillis + k.TTLMillis}
	switch {
	case k.Length == keysize.Unknown:
	case k.Type == "string":
		r.Bytes = k.Length
	default:
		r.Elements = k.Length
	}
	return r
}
