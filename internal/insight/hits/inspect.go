package hits

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/keysize"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
)

// deniedPause is the pause after Redis has turned down the proxy's own login or
// a command, so that look-ups do not fill ACL LOG.
const deniedPause = time.Minute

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

// inspect returns what it could find out, and how long to pause before the next call.
func (in *inspector) inspect(ctx context.Context, keys []subject) (found map[subject]*keysize.Key, pause time.Duration) {
	found = map[subject]*keysize.Key{}
	var visits sync.WaitGroup
	for at, keys := range in.locate(keys) {
		visits.Go(func() {
			var here map[subject]*keysize.Key
			err := in.endpoint.Visit(ctx, at.node, func(ctx context.Context, client *redis.Client) (err error) {
				here, err = in.measure(ctx, client, keys)
				return err
			})
			in.mu.Lock()
			defer in.mu.Unlock()
			maps.Copy(found, here)
			if resp.KindOf(err).Rejected() {
				pause = deniedPause
				in.warn.Do(func() {
					code, _, _ := strings.Cut(err.Error(), " ") // the rest may name the key
					in.logger.Info("cannot look up the type and TTL of big keys: give the upstream address a user who may run TYPE and PTTL", zap.String("reply", code))
				})
			}
		})
	}
	visits.Wait()
	if len(found) > 0 {
		pause = 0 // only some keys or databases are out of reach
	}
	return found, pause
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
// It may return some keys along with the error that others got.
func (in *inspector) measure(ctx context.Context, client *redis.Client, subjects []subject) (map[subject]*keysize.Key, error) {
	conn := client.Conn() // never redials, which would lose the database
	defer func() { _ = conn.Close() }()
	if db := subjects[0].db; db != 0 {
		if err := conn.Select(ctx, db).Err(); err != nil {
			return nil, err
		}
	}
	// From Redis 7.2 on, this stops the look-ups from making a key look recently used.
	in.sendOptional(ctx, conn, []keysize.Request{{Cmd: redis.NewStatusCmd(ctx, "CLIENT", "NO-TOUCH", "ON")}})

	names := make([]string, len(subjects))
	for i, s := range subjects {
		names[i] = s.name
	}
	keys := keysize.Keys(names)
	// Neither sender fails: each command keeps its own error, and what was learned counts.
	var firstErr error
	required := func(ctx context.Context, requests []keysize.Request) error {
		var sent []redis.Cmder
		sent, firstErr = pipeline(ctx, conn, requests)
		in.count(sent)
		return nil
	}
	optional := func(ctx context.Context, requests []keysize.Request) error {
		in.count(in.sendOptional(ctx, conn, requests))
		return nil
	}
	_ = keysize.Ask(ctx, required, keys, func(*keysize.Key) keysize.Questions { return keysize.Type | keysize.TTL })
	_ = keysize.Ask(ctx, optional, keys, func(*keysize.Key) keysize.Questions { return keysize.Length | keysize.Prefix })
	_ = keysize.Ask(ctx, optional, keys, func(k *keysize.Key) keysize.Questions {
		if memoryIsQuick(k.Kind(), k.Length) {
			return keysize.Memory
		}
		return 0
	})

	found := map[subject]*keysize.Key{}
	for i := range keys {
		// After a failed login the commands have neither an answer nor an error.
		if k := &keys[i]; k.Type != "" && (k.Err == nil || errors.Is(k.Err, keysize.ErrGone)) {
			found[subjects[i]] = k
		}
	}
	return found, firstErr
}

func pipeline(ctx context.Context, conn *redis.Conn, requests []keysize.Request) (sent []redis.Cmder, firstErr error) {
	pipe := conn.Pipeline()
	for _, request := range requests {
		_ = pipe.Process(ctx, request.Cmd) // only queues
	}
	return pipe.Exec(ctx)
}

var errLeftOut = errors.New("not sent, since Redis denied it a moment ago")

// sendOptional sends the requests whose commands Redis has not denied lately, and returns those.
func (in *inspector) sendOptional(ctx context.Context, conn *redis.Conn, requests []keysize.Request) []redis.Cmder {
	var allowed []keysize.Request
	for _, request := range requests {
		if in.isLeftOut(request.Cmd.Name()) {
			request.Cmd.SetErr(errLeftOut)
		} else {
			allowed = append(allowed, request)
		}
	}
	sent, _ := pipeline(ctx, conn, allowed)
	in.noteDenials(sent)
	return sent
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
			in.denied[cmd.Name()] = time.Now().Add(deniedPause)
		}
	}
}
