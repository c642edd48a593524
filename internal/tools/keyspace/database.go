package keyspace

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/time/rate"

	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/internal/redis/resp"
)

// maxDatabases bounds the search for databases on a server that forbids INFO.
const maxDatabases = 1024

// Database is one database on one server.
type Database struct {
	Shard int // index in Layout.Shards
	// Keys and Expiring are counts from a moment ago, or -1 if the server will not tell.
	Keys, Expiring int64

	place
	servers *Servers
}

// Addr returns the server's address.
func (d *Database) Addr() string { return d.addr }

// Number returns the argument of SELECT.
func (d *Database) Number() int { return d.db }

// Databases lists those that hold keys on a shard's primary, or else on one of its replicas.
func (s *Servers) Databases(ctx context.Context, shard int, onReplica bool) ([]Database, error) {
	at := place{addr: s.Layout.Shards[shard].Primary.Addr, db: s.Layout.Shards[shard].Primary.DB}
	if onReplica {
		replicas := s.Layout.Shards[shard].Replicas
		i := slices.IndexFunc(replicas, func(replica address.Address) bool { return s.inSync(ctx, replica) })
		if i < 0 {
			return nil, fmt.Errorf("%s has no replica that answers and is in sync", at.addr)
		}
		at.addr, at.replica = replicas[i].Addr, true
	}
	d := Database{Shard: shard, place: at, servers: s}
	info, err := s.client(at).Info(ctx, "keyspace").Result()
	if resp.KindOf(err).Forbidden() {
		return d.searchDatabases(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", at.addr, err)
	}
	var found []Database
	for line := range strings.Lines(info) {
		if _, err := fmt.Sscanf(line, "db%d:keys=%d,expires=%d", &d.db, &d.Keys, &d.Expiring); err == nil {
			found = append(found, d)
		}
	}
	if len(found) > 0 {
		return found, nil
	}
	// A server that is loading, or a proxy, may list nothing and yet hold keys.
	return d.searchDatabases(ctx)
}

// inSync reports whether a replica has its primary's data. A scan of one that is still empty would
// wrongly find no big key.
func (s *Servers) inSync(ctx context.Context, replica address.Address) bool {
	const state = 3 // in the reply of a replica to ROLE
	role, err := s.client(place{addr: replica.Addr, db: replica.DB, replica: true}).Do(ctx, "ROLE").Slice()
	return resp.KindOf(err).Forbidden() || len(role) > state && role[state] == "connected"
}

// searchDatabases tries each number until SELECT fails.
func (d Database) searchDatabases(ctx context.Context) (found []Database, err error) {
	own := d.db
	d.Keys, d.Expiring = -1, -1
	for db := range maxDatabases {
		d.db = db
		keys, cursor, err := d.servers.client(d.place).Scan(ctx, 0, "", 1).Result()
		d.servers.release(d.place)
		switch {
		case d.db > own && (isGenericError(err) || resp.KindOf(err).Forbidden()):
			return found, nil
		case d.db < own && resp.KindOf(err).Forbidden():
		case err != nil:
			return nil, fmt.Errorf("%s: %w", d.addr, err)
		case len(keys) > 0 || cursor != 0:
			found = append(found, d)
		}
	}
	return found, nil
}

// Walk passes every key that matches a glob ("" for all) to visit, a page at a
// time. limiter's burst is the size of a page, and it is charged for the keys
// looked at, whether or not they match. As with any SCAN, a key may come twice.
func (d *Database) Walk(ctx context.Context, match string, limiter *rate.Limiter, visit func(keys []string) error) error {
	client := d.servers.client(d.place)
	for cursor := uint64(0); ; {
		if err := limiter.WaitN(ctx, limiter.Burst()); err != nil {
			return err
		}
		keys, next, err := client.Scan(ctx, cursor, match, int64(limiter.Burst())).Result()
		if err != nil {
			return fmt.Errorf("%s: SCAN in db %d: %w", d.addr, d.db, err)
		}
		if err := visit(keys); err != nil || next == 0 {
			return err
		}
		cursor = next
	}
}

// Pace returns a limiter of perSecond (0 for no limit) whose burst is a batch:
// a hundredth of a second's worth, up to maxBatch.
func Pace(perSecond, maxBatch int) *rate.Limiter {
	if perSecond == 0 {
		return rate.NewLimiter(rate.Inf, maxBatch)
	}
	return rate.NewLimiter(rate.Limit(perSecond), min(max(perSecond/100, 1), maxBatch))
}
