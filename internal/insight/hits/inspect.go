package hits

import (
	"context"
	"maps"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
)

// deniedRest is the pause after Redis has turned down the proxy's own login or
// a command, so that look-ups do not fill ACL LOG.
const deniedRest = time.Minute

// inspector asks Redis about keys, with the proxy's own credentials, on
// connections that last one round.
type inspector struct {
	tracker  *topology.Tracker
	endpoint *topology.Endpoint
	logger   *zap.Logger
	probes   *atomic.Uint64
	warn     sync.Once

	mu     sync.Mutex
	denied map[string]time.Time // by command, until when it is left out
}

// place is where a key lives.
type place struct {
	node topology.Node
	db   int
}

func newInspector(options Options, probes *atomic.Uint64) (*inspector, error) {
	endpoint, err := topology.Upstream(options.Config())
	return &inspector{tracker: options.Tracker, endpoint: endpoint, logger: options.Logger, probes: probes, denied: map[string]time.Time{}}, err
}

// inspect returns what it could find out, and how long to rest before the next call.
func (in *inspector) inspect(ctx context.Context, keys []subject) (found map[subject]*measurement, rest time.Duration) {
	found = map[subject]*measurement{}
	var visits sync.WaitGroup
	for at, keys := range in.locate(keys) {
		visits.Go(func() {
			var here map[subject]*measurement
			err := in.endpoint.Visit(ctx, at.node, func(ctx context.Context, client *redis.Client) (err error) {
				here, err = in.measure(ctx, client, keys)
				return err
			})
			in.mu.Lock()
			defer in.mu.Unlock()
			maps.Copy(found, here)
			if resp.KindOf(err).Rejected() {
				rest = deniedRest
				in.warn.Do(func() {
					code, _, _ := strings.Cut(err.Error(), " ") // the rest may name the key
					in.logger.Info("cannot look up the type and TTL of big keys: give the upstream address a user who may run TYPE and PTTL", zap.String("reply", code))
				})
			}
		})
	}
	visits.Wait()
	if len(found) > 0 {
		rest = 0 // only some keys or databases are out of reach
	}
	return found, rest
}

func (in *inspector) locate(keys []subject) map[place][]subject {
	places, nodes := map[place][]subject{}, in.tracker.Current()
	for _, key := range keys {
		if i := nodes.NodeOf(topology.Slot([]byte(key.name))); nodes.Known && nodes.Problem == nil && i >= 0 {
			at := place{nodes.Nodes[i], key.db}
			places[at] = append(places[at], key)
		}
	}
	return places
}

// measure looks up keys that share a node and a database, in three round trips.
func (in *inspector) measure(ctx context.Context, client *redis.Client, keys []subject) (map[subject]*measurement, error) {
	conn := client.Conn() // never redials, which would lose the database
	defer func() { _ = conn.Close() }()
	if db := keys[0].db; db != 0 {
		if err := conn.Select(ctx, db).Err(); err != nil {
			return nil, err
		}
	}
	in.keepIdleTimes(ctx, conn)
	pipe := conn.Pipeline()
	types, ttls := make([]*redis.StatusCmd, len(keys)), make([]*redis.Cmd, len(keys))
	for i, key := range keys {
		types[i], ttls[i] = pipe.Type(ctx, key.name), pipe.Do(ctx, "PTTL", key.name)
	}
	sent, err := pipe.Exec(ctx)
	in.count(sent)

	found := map[subject]*measurement{}
	for i, key := range keys {
		if ttl, ttlErr := ttls[i].Int64(); ttlErr == nil && types[i].Err() == nil {
			found[key] = &measurement{keyType: types[i].Val(), ttl: ttl, length: -1}
		}
	}
	in.askEach(ctx, pipe, found, in.askLength)
	in.askEach(ctx, pipe, found, in.askMemory)
	return found, err
}

// keepIdleTimes stops the look-ups from making a key look recently used, on the
// servers that have a way: Redis 7.2 and later.
func (in *inspector) keepIdleTimes(ctx context.Context, conn *redis.Conn) {
	pipe := conn.Pipeline()
	in.queue(ctx, pipe, "CLIENT", "NO-TOUCH", "ON")
	sent, _ := pipe.Exec(ctx)
	in.noteDenials(sent)
}

// A question queues commands about a key, and returns a function that puts their replies in m.
type question func(ctx context.Context, pipe redis.Pipeliner, key string, m *measurement) (read func())

// askEach asks about every key that exists, in one round trip.
func (in *inspector) askEach(ctx context.Context, pipe redis.Pipeliner, found map[subject]*measurement, ask question) {
	var reads []func()
	for key, m := range found {
		if !m.missing() {
			reads = append(reads, ask(ctx, pipe, key.name, m))
		}
	}
	sent, _ := pipe.Exec(ctx) // each command keeps its own error
	in.count(sent)
	in.noteDenials(sent)
	for _, read := range reads {
		read()
	}
}

// queue adds a command to pipe, unless it has no name or was denied lately.
func (in *inspector) queue(ctx context.Context, pipe redis.Pipeliner, name string, args ...any) *redis.Cmd {
	if name == "" || in.isLeftOut(name) {
		return redis.NewCmdResult(nil, redis.Nil)
	}
	return pipe.Do(ctx, append([]any{name}, args...)...)
}

func (in *inspector) askLength(ctx context.Context, pipe redis.Pipeliner, key string, m *measurement) func() {
	t := command.ParseType([]byte(m.keyType))
	length, start := in.queue(ctx, pipe, t.LengthCommand(), key), redis.NewCmdResult(nil, redis.Nil)
	if t == command.String {
		start = in.queue(ctx, pipe, "GETRANGE", key, 0, 1)
	}
	return func() {
		// No collection is empty but a stream: any other has just gone.
		if n, err := length.Int64(); err == nil && (n > 0 || t == command.Stream) {
			m.length = n
		}
		text, _ := start.Text()
		m.json = jsonStart.MatchString(text)
	}
}

func (in *inspector) askMemory(ctx context.Context, pipe redis.Pipeliner, key string, m *measurement) func() {
	if !memoryIsQuick(command.ParseType([]byte(m.keyType)), m.length) {
		return func() {}
	}
	memory := in.queue(ctx, pipe, "MEMORY", "USAGE", key)
	return func() { m.memory, _ = memory.Int64() }
}

// memoryIsQuick reports whether MEMORY USAGE ends with its five samples. On a
// stream it also walks every consumer, and a module may walk its whole value. In
// a hash table that is being resized, it steps over every bucket already emptied.
func memoryIsQuick(t command.Type, length int64) bool {
	const maxTableLength = 1 << 20 // about 2 ms of empty buckets
	isTable := t == command.Hash || t == command.Set
	return t == command.List || t == command.SortedSet || (isTable && length >= 0 && length <= maxTableLength)
}

// count leaves out commands that a failed connection or login kept from Redis.
func (in *inspector) count(sent []redis.Cmder) {
	for _, cmd := range sent {
		if err := cmd.Err(); err == nil || (resp.IsReply(err) && resp.KindOf(err) != resp.NotLoggedIn) {
			in.probes.Add(1)
		}
	}
}

// jsonStart matches the first two bytes of a JSON object or array.
var jsonStart = regexp.MustCompile(`^(\{["\s]|\[[-{\["\d\s])`)

func (in *inspector) isLeftOut(name string) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return time.Now().Before(in.denied[name])
}

func (in *inspector) noteDenials(sent []redis.Cmder) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for _, cmd := range sent {
		if resp.KindOf(cmd.Err()).Rejected() {
			in.denied[strings.ToUpper(cmd.Name())] = time.Now().Add(deniedRest)
		}
	}
}
