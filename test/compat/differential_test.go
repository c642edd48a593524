package compat

import (
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the differential tests")
	seeds     = flag.Uint64("seeds", 2, "how many seeds the differential tests try")
)

const differentialUsers = "ACL SETUSER alice on >secret ~* &* +@all ; ACL SETUSER bob on >secret ~* &* +@all -del -hlen -memory -incr -watch"

// In these templates ^ stands for the key prefix, # for a small number, and
// VALUE for a string of any size. Their replies depend on no clock or hash seed.
var (
	dataCommands = []string{
		"SET ^s# VALUE", "GET ^s#", "GET ^s#", "APPEND ^s# x", "MGET ^s# ^h# ^s#", "INCR ^n#", "GETDEL ^s#", "ECHO VALUE", "PING",
		"HSET ^h# f# #", "HGETALL ^h#", "HGETALL ^h#", "HKEYS ^h#", "HDEL ^h# f#", "HSCAN ^h# 0 COUNT 1000000",
		"RPUSH ^l# VALUE #", "LRANGE ^l# 0 -1", "LRANGE ^l# -# #", "LPOP ^l# 20000", "LTRIM ^l# # -1", "SORT ^t# DESC",
		"SADD ^t# # #", "SMEMBERS ^t#", "SINTERCARD 2 ^t# ^t#", "ZADD ^z# #.5 m#", "ZRANGE ^z# 0 -1 WITHSCORES", "ZRANGEBYSCORE ^z# -inf #",
		"XADD ^x# #-# f v", "XRANGE ^x# - +", "XREAD STREAMS ^x# 0",
		"DEL ^s# ^h#", "DEL ^l#", "UNLINK ^z#", "RENAME ^h# ^h#", "COPY ^l# ^l# REPLACE", "TYPE ^h#",
		`EVAL "return {KEYS[1], redis.call('exists', KEYS[1])}" 1 ^h#`,
		"HGETALL ^s#", "INCR ^h#", "LRANGE ^l# x y",
	}
	invalidCommands = []string{"GET", "HGETALL", "DEL", "NONSENSE #", "CONFIG NONSENSE", "SELECT 99", "SELECT x", "CLIENT SETNAME"}
	stateCommands   = []string{
		"SELECT #", "SELECT 0", "CLIENT SETNAME name#", "CLIENT GETNAME", "CLIENT SETINFO LIB-NAME lib", "ACL WHOAMI",
		"MULTI", "EXEC", "EXEC", "DISCARD", "WATCH ^s# ^h#", "UNWATCH", "WAIT 0 0",
	}
	// Each of these starts by leaving any transaction. Inside one they would
	// tunnel the client, and little would be tested from then on.
	episodes = []string{
		"HELLO 2", "HELLO 3", "HELLO 3 AUTH alice secret SETNAME hello#", "HELLO 9", "RESET", "RESET",
		"AUTH alice secret", "AUTH bob secret", "AUTH default any",
		"CLIENT REPLY SKIP", "CLIENT REPLY OFF ; INCR ^n# ; HGETALL ^h# ; CLIENT REPLY ON",
	}
	// Messages stay small: Valkey garbles a large one that a client publishes to itself.
	soloEpisodes = []string{
		"RPUSH ^q job# ; BLPOP ^q 0", "ZADD ^p # job ; BZPOPMIN ^p 0", "UNSUBSCRIBE ^a ^b",
		"SUBSCRIBE ^a ^b ; PING ; HGETALL ^h# ; PUBLISH ^a # ; UNSUBSCRIBE ^a ^b", "PSUBSCRIBE ^* ; GET ^s# ; PUNSUBSCRIBE",
	}
	socialCommands = []string{
		"SUBSCRIBE news", "SUBSCRIBE sport news", "UNSUBSCRIBE news sport", "UNSUBSCRIBE news sport", "RESET", "QUIT", "AUTH alice wrong",
		"PUBLISH news #", "PUBLISH sport #", "BLPOP q 0", "RPUSH q job#", "RPUSH q job# job#",
		"CLIENT TRACKING ON", "CLIENT TRACKING OFF", "HELLO 2", "HELLO 3", "AUTH alice secret", "AUTH bob secret",
	}
)

// A generator makes random commands on the keys under one prefix.
type generator struct {
	*rand.Rand
	prefix string
}

func newGenerator(seed uint64, stream int, prefix string) generator {
	return generator{rand.New(rand.NewPCG(seed, uint64(stream))), prefix}
}

func (g generator) pick(templates []string) string {
	text := strings.ReplaceAll(templates[g.IntN(len(templates))], "^", g.prefix)
	for strings.Contains(text, "#") {
		text = strings.Replace(text, "#", strconv.Itoa(g.IntN(3)), 1)
	}
	size := g.IntN(20)
	if g.IntN(40) == 0 {
		size = 1 << (10 + g.IntN(9))
	}
	return strings.Replace(text, "VALUE", `"\r\n`+strings.Repeat("v", size)+`"`, 1)
}

// ordinary returns one or more commands that each get exactly one reply.
func (g generator) ordinary() string {
	switch n := g.IntN(20); {
	case n < 13:
		return g.pick(dataCommands)
	case n < 14:
		return g.pick(invalidCommands)
	case n < 16:
		return "MULTI ; " + g.pick(dataCommands) + " ; " + g.pick(dataCommands) + " ; EXEC"
	default:
		return g.pick(stateCommands)
	}
}

// conversation returns all that one client sends, up to its QUIT or protocol error.
func (g generator) conversation(length int) string {
	var wire strings.Builder
	for range length {
		switch n := g.IntN(40); {
		case n < 3:
			wire.WriteString(harness.Pipeline("DISCARD ; " + g.pick(episodes)))
		case n < 5:
			wire.WriteString(harness.Pipeline("DISCARD ; " + g.pick(soloEpisodes)))
		case n < 6:
			wire.WriteString(g.pick([]string{"\r\n", "*0\r\n", "get ^s#\n", "HGETALL '^h#'\r\n"}))
		default:
			wire.WriteString(harness.Pipeline(g.ordinary()))
		}
	}
	return wire.String() + g.pick([]string{"PING\r\nQUIT\r\n", "PING\r\n*1\r\n$x\r\n"})
}

// converse sends wire in random pieces and returns all that comes back.
func (g generator) converse(conn net.Conn, wire string) (string, error) {
	_ = conn.SetDeadline(time.Now().Add(2 * harness.Timeout))
	var writer errgroup.Group
	writer.Go(func() error {
		for len(wire) > 0 {
			n := min(len(wire), 1+g.IntN(1<<g.IntN(15)))
			if _, err := io.WriteString(conn, wire[:n]); err != nil {
				return err
			}
			wire = wire[n:]
			if g.IntN(4) == 0 {
				time.Sleep(time.Duration(g.IntN(2000)) * time.Microsecond)
			}
		}
		return nil
	})
	replies, err := io.ReadAll(conn)
	if err == nil {
		err = writer.Wait()
	}
	return withoutIDs(replies), err
}

func eachSeed(t *testing.T, test func(t *testing.T, o harness.Options, seed uint64)) {
	withAndWithoutSharing(t, func(t *testing.T, o harness.Options) {
		for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
			o.Threads = 1 + int(seed%2)
			t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { test(t, o, seed) })
		}
	})
}

// Many clients talk at once, each about its own keys, so that their replies
// do not depend on how they interleave.
func TestDifferentialConcurrentClients(t *testing.T) {
	const clients, length = 24, 200
	eachSeed(t, func(t *testing.T, o harness.Options, seed uint64) {
		bare := redistest.Start(t)
		behind, proxy := harness.Front(t, o)
		admins := []*redistest.Conn{redistest.Dial(t, bare.Addr), redistest.Dial(t, behind.Addr)}
		for _, admin := range admins {
			harness.Must(t, admin, differentialUsers)
		}
		var group errgroup.Group
		for i := range clients {
			g := newGenerator(seed, i, fmt.Sprintf("c%d:", i))
			wire, direct, proxied := g.conversation(length), redistest.Dial(t, bare.Addr), proxy.Dial()
			group.Go(func() error {
				want, err := g.converse(direct.NetConn, wire)
				if err != nil {
					return fmt.Errorf("client %d on Redis: %w", i, err)
				}
				if got, err := g.converse(proxied.NetConn, wire); got != want || err != nil {
					t.Errorf("client %d (error: %v): %s", i, err, difference(got, want))
				}
				return nil
			})
		}
		must(t, group.Wait())
		if want, got := admins[0].Do("DEBUG", "DIGEST"), admins[1].Do("DEBUG", "DIGEST"); got != want {
			t.Error("the two servers hold different data")
		}
	})
}

// Clients take turns on the same keys, so that they wake, notify and abort each other.
func TestDifferentialInteractingClients(t *testing.T) {
	const clients, steps = 6, 300
	eachSeed(t, func(t *testing.T, o harness.Options, seed uint64) {
		w, g := newTwin(t, o), newGenerator(seed, 0, "")
		w.administer(differentialUsers)
		for i := range steps {
			name := fmt.Sprint("c", g.IntN(clients))
			switch n := g.IntN(30); {
			case n == 0:
				w.step(name, "close")
			case n < 10:
				if command := g.pick(socialCommands); w.step(name, command) == "" && command == "BLPOP q 0" {
					// It sends no more: commands behind a blocked one would race with its waker's.
					w.clients[fmt.Sprint(name, " blocked in step ", i)] = w.clients[name]
					delete(w.clients, name)
				}
			default:
				w.step(name, g.ordinary()+" ; "+g.ordinary())
			}
		}
		w.finish()
	})
}
