// Package keysize asks a server for the type, TTL, length and memory of keys,
// many keys to a round trip. The caller chooses the questions, since what is worth
// asking differs between a scan of every key and a look at a few big ones.
package keysize

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/redis/command"
)

// ErrGone marks a key that does not exist, or has changed type while it was measured.
var ErrGone = errors.New("no such key")

// Request is a command and the key that decides where it goes.
type Request struct {
	Key string
	Cmd redis.Cmder
}

// Sender runs requests. Its error is one of transport; what a server answers,
// error or not, is left in each command.
type Sender func(ctx context.Context, requests []Request) error

// Questions is a set of things to ask about a key.
type Questions uint8

// The questions. Length and Prefix need the answer to Type from an earlier round.
const (
	Type Questions = 1 << iota
	TTL
	Memory
	Length // left out for a type that has no length command
	Prefix // the first two bytes; left out unless the key is a string
)

// Unknown is a Key's Length until a server has told it.
const Unknown = -1

// Key is what is known about one key.
type Key struct {
	Name      string
	Type      string // as TYPE gives it
	TTLMillis int64  // -1 if it never expires, or if that has not been asked
	Length    int64  // bytes for a string, elements otherwise, or Unknown
	Memory    int64  // Redis's estimate, or 0
	Prefix    string

	// Err is why the type or TTL could not be had: ErrGone, or a server's refusal.
	// Nothing more is asked about such a key. The other two do not stop further questions.
	Err, LengthErr, MemoryErr error
}

// Keys returns a Key for each name, with nothing known yet.
func Keys(names []string) []Key {
	keys := make([]Key, len(names))
	for i, name := range names {
		keys[i] = Key{Name: name, TTLMillis: -1, Length: Unknown}
	}
	return keys
}

// Kind is the key's type in the terms of the command table.
func (k *Key) Kind() command.Type { return command.ParseType([]byte(k.Type)) }

// Ask sends the questions that choose returns for each key, in one round trip, and fills in the answers.
func Ask(ctx context.Context, send Sender, keys []Key, choose func(*Key) Questions) error {
	sent := make([]commands, len(keys))
	requests := make([]Request, 0, 3*len(keys))
	for i := range keys {
		if k := &keys[i]; k.Err == nil {
			requests = sent[i].build(ctx, requests, k, choose(k))
		}
	}
	if err := send(ctx, requests); err != nil {
		return err
	}
	for i := range keys {
		sent[i].read(&keys[i])
	}
	return nil
}

// commands are those about one key in one round. Those not asked stay nil.
type commands struct {
	keyType, prefix     *redis.StringCmd
	ttl, memory, length *redis.IntCmd
}

// build makes the commands for the questions, and appends them to requests.
func (c *commands) build(ctx context.Context, requests []Request, k *Key, asked Questions) []Request {
	var name any = k.Name // converted once, since each conversion allocates
	add := func(cmd redis.Cmder) { requests = append(requests, Request{k.Name, cmd}) }
	if asked&Type != 0 {
		c.keyType = redis.NewStringCmd(ctx, "TYPE", name)
		add(c.keyType)
	}
	if asked&Memory != 0 {
		c.memory = redis.NewIntCmd(ctx, "MEMORY", "USAGE", name)
		add(c.memory)
	}
	if asked&Length != 0 && k.Kind().LengthCommand() != "" {
		c.length = redis.NewIntCmd(ctx, k.Kind().LengthCommand(), name)
		add(c.length)
	}
	if asked&Prefix != 0 && k.Kind() == command.String {
		c.prefix = redis.NewStringCmd(ctx, "GETRANGE", name, 0, 1)
		add(c.prefix)
	}
	if asked&TTL != 0 {
		c.ttl = redis.NewIntCmd(ctx, "PTTL", name)
		add(c.ttl)
	}
	return requests
}

func (c *commands) read(k *Key) {
	if c.keyType != nil {
		k.Type, k.Err = c.keyType.Result()
		if k.Type == "none" {
			k.Err = ErrGone
		}
	}
	if c.ttl != nil && k.Err == nil {
		const noSuchKey = -2
		k.TTLMillis, k.Err = c.ttl.Result()
		if k.TTLMillis == noSuchKey {
			k.Err = ErrGone
		}
	}
	if c.memory != nil {
		k.Memory, k.MemoryErr = c.memory.Result()
		if errors.Is(k.MemoryErr, redis.Nil) {
			k.MemoryErr = ErrGone
		}
	}
	if c.length != nil {
		k.Length, k.LengthErr = readLength(c.length, k.Kind())
	}
	if c.prefix != nil {
		k.Prefix = c.prefix.Val()
	}
}

func readLength(cmd *redis.IntCmd, t command.Type) (int64, error) {
	length, err := cmd.Result()
	mayBeEmpty := t == command.String || t == command.Stream
	switch {
	case redis.HasErrorPrefix(err, "WRONGTYPE"), err == nil && length == 0 && !mayBeEmpty:
		return Unknown, ErrGone
	case err != nil:
		return Unknown, err
	}
	return length, nil
}
