package hits

import (
	"context"
	"maps"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/command"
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
	warn     sync.Once

	mu     sync.Mutex
	denied map[string]time.Time // by command, until when it is left out
}

// place is where a key lives.
type place struct {
	node topology.Node
	db   int
}

func newInspector(options Options) (*inspector, error) {
	endpoint, err := topology.Upstream(options.Config())
	return &inspector{tracker: options.Tracker, endpoint: endpoint, logger: options.Logger, denied: map[string]time.Time{}}, err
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
			if isDenial(err) {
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

// measure looks up keys that share a node and a database, in two round trips.
func (in *inspector) measure(ctx context.Context, client *redis.Client, keys []subject) (map[subject]*measurement, error) {
	conn := client.Conn() // never redials, which would lose the database
	defer func() { _ = conn.Close() }()
	if db := keys[0].db; db != 0 {
		if err := conn.Select(ctx, db).Err(); err != nil {
			return nil, err
		}
	}
	pipe := conn.Pipeline()
	types, ttls := make([]*redis.StatusCmd, len(keys)), make([]*redis.Cmd, len(keys))
	for i, key := range keys {
		types[i], ttls[i] = pipe.Type(ctx, key.name), pipe.Do(ctx, "PTTL", key.name)
	}
	_, err := pipe.Exec(ctx)

	found := map[subject]*measurement{}
	var readSizes []func()
	for i, key := range keys {
		ttl, ttlErr := ttls[i].Int64()
		if ttlErr != nil || types[i].Err() != nil {
			continue
		}
		m := &measurement{keyType: types[i].Val(), ttl: ttl, length: -1}
		found[key] = m
		if !m.missing() {
			readSizes = append(readSizes, in.askSize(ctx, pipe, key.name, m))
		}
	}
	sent, _ := pipe.Exec(ctx) // each command keeps its own error
	in.noteDenials(sent)
	for _, read := range readSizes {
		read()
	}
	return found, err
}

// askSize queues the commands that size a key, and returns a function that puts
// their replies in m.
func (in *inspector) askSize(ctx context.Context, pipe redis.Pipeliner, key string, m *measurement) func() {
	ask := func(name string, args ...any) *redis.Cmd {
		if name == "" || in.isLeftOut(name) {
			return redis.NewCmdResult(nil, redis.Nil)
		}
		return pipe.Do(ctx, append([]any{name}, args...)...)
	}
	length := ask(command.ParseType([]byte(m.keyType)).LengthCommand(), key)
	var more *redis.Cmd
	if m.keyType == "string" {
		more = ask("GETRANGE", key, 0, 1)
	} else {
		more = ask("MEMORY", "USAGE", key)
	}
	return func() {
		// No collection is empty but a stream: any other has just gone.
		if n, err := length.Int64(); err == nil && (n > 0 || m.keyType == "stream") {
			m.length = n
		}
		switch reply := more.Val().(type) {
		case string:
			m.json = jsonStart.MatchString(reply)
		case int64:
			m.memory = reply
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
		if isDenial(cmd.Err()) {
			in.denied[strings.ToUpper(cmd.Name())] = time.Now().Add(deniedRest)
		}
	}
}

func isDenial(err error) bool {
	return redis.IsAuthError(err) || redis.IsPermissionError(err) || redis.HasErrorPrefix(err, "unknown command")
}
