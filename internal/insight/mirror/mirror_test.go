package mirror

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/redis/script"
	"github.com/respguard/respguard/test/redistest"
)

// rig is a running mirror with one tap.
type rig struct {
	*Mirror
	t      testing.TB
	tap    *Tap
	canary *redistest.Server
	stop   func()
}

func configFor(t testing.TB, upstream, mirror string) *config.Config {
	t.Helper()
	cfg := config.Default()
	target, err := address.Parse(mirror)
	source, sourceErr := address.Parse(upstream)
	if err != nil || sourceErr != nil {
		t.Fatal(err, sourceErr)
	}
	cfg.Upstream, cfg.Mirror.Address, cfg.Timeouts.Connect = source, &target, 20*time.Second
	return cfg
}

func start(t testing.TB, adjust func(*config.Config), canaryArgs ...string) rig {
	t.Helper()
	canary := redistest.Start(t, canaryArgs...)
	cfg := configFor(t, redistest.Start(t).Addr, canary.Addr)
	if adjust != nil {
		adjust(cfg)
	}
	return runMirror(t, cfg, canary)
}

func runMirror(t testing.TB, cfg *config.Config, canary *redistest.Server) rig {
	t.Helper()
	m, err := New(cfg, new(script.Store), zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { m.Run(ctx) })
	r := rig{Mirror: m, t: t, tap: m.NewTap(), canary: canary, stop: func() { cancel(); running.Wait() }}
	t.Cleanup(r.stop)
	r.await("the link", func(s Stats) bool { return s.Connected })
	return r
}

// requests encodes commands that are separated by semicolons.
func requests(text string) (encoded []byte) {
	for line := range strings.SplitSeq(text, ";") {
		encoded = resp.AppendCommand(encoded, bytes.Fields([]byte(line))...)
	}
	return encoded
}

func (r rig) copy(db int, text string) { r.tap.Copy(db, requests(text), time.Now(), time.Millisecond) }

func (r rig) await(what string, done func(Stats) bool) (stats Stats) {
	r.t.Helper()
	redistest.Eventually(r.t, what, func() bool { stats = r.Stats(); return done(stats) })
	return stats
}

func (r rig) settle() Stats {
	r.t.Helper()
	r.await("an empty queue", func(s Stats) bool { return s.QueuedBytes == 0 })
	return r.Stats()
}

// answered lists each command that the mirror has answered, with its calls.
func (r rig) answered() (list string) {
	for _, c := range r.settle().Commands {
		if c.Mirror.Calls > 0 {
			list += fmt.Sprintf("%s=%d ", c.Name, c.Mirror.Calls)
		}
	}
	return strings.TrimSpace(list)
}

// expect runs commands on the settled mirror, and checks the last reply.
func (r rig) expect(text, want string) {
	r.t.Helper()
	r.settle()
	c, got := redistest.Dial(r.t, r.canary.Addr), ""
	defer c.Close()
	for line := range strings.SplitSeq(text, ";") {
		got = strings.Join(strings.Fields(c.Do(strings.Fields(line)...)), " ")
	}
	if got != want {
		r.t.Errorf("%s: got %q, want %q", text, got, want)
	}
}

func TestKindsOfTraffic(t *testing.T) {
	t.Parallel()
	for traffic, want := range map[string]string{
		config.TrafficAll:    "EXEC=2 GET=1 INCR=1 MULTI=2 SET=1 STRLEN=1 TTL=1",
		config.TrafficReads:  "EXEC=1 GET=1 MULTI=1 TTL=1",
		config.TrafficWrites: "EXEC=1 INCR=1 MULTI=1 SET=1 STRLEN=1",
	} {
		r := start(t, func(cfg *config.Config) { cfg.Mirror.Traffic = traffic })
		r.copy(0, "SET a 1; AUTH x; PING; SUBSCRIBE c; CONFIG SET hz 7; MIGRATE h 1 a 0 1; WAIT 1 0; GET a; EXEC;"+
			"MULTI; STRLEN a; CONFIG SET hz 7; INCR a; CLIENT SETNAME x; EXEC; MULTI; TTL a; EXEC; MULTI; DEL a; DISCARD; MULTI; DEL a")
		if got := r.answered(); got != want {
			t.Errorf("%s: got %s, want %s", traffic, got, want)
		}
		r.expect("CONFIG GET hz", "*2 $2 hz $2 10")
	}
}

func TestPercentageGoesByKey(t *testing.T) {
	t.Parallel()
	r := start(t, func(cfg *config.Config) { cfg.Mirror.Percent = 25 })
	r.copy(0, "SET flushed:1 1; SET flushed:2 1; SET flushed:3 1; SET flushed:4 1; SET flushed:5 1; SET flushed:6 1; FLUSHDB")
	r.expect("DBSIZE", ":0")
	other := r.NewTap()
	const keys = 2000
	for i := range keys {
		r.copy(0, strings.ReplaceAll("INCR k#; PUBLISH c x; MULTI; INCR k#; INCR with#; EXEC", "#", strconv.Itoa(i)))
		other.Copy(0, requests(strings.ReplaceAll("INCR k#; MSETNX {k#}tag 1 pair# 1", "#", strconv.Itoa(i))), time.Now(), 0)
	}
	r.settle()
	client := r.canary.Client()
	chosen := client.Keys(t.Context(), "k*").Val()
	if n := len(chosen); n < keys*22/100 || n > keys*28/100 || client.DBSize(t.Context()).Val() != int64(4*n) {
		t.Errorf("%d keys of %d, in %d", n, keys, client.DBSize(t.Context()).Val())
	}
	for _, key := range chosen {
		if got := fmt.Sprint(client.MGet(t.Context(), key, "with"+key[1:], "{"+key+"}tag", "pair"+key[1:]).Val()); got != "[3 1 1 1]" {
			t.Fatalf("%s and what follows it: %s", key, got)
		}
	}
	if got := r.answered(); !strings.Contains(got, "PUBLISH=500") {
		t.Errorf("got %s", got)
	}
}

func TestDatabases(t *testing.T) {
	t.Parallel()
	r := start(t, nil, "--databases", "4")
	r.copy(1, "INCR n")
	r.copy(0, "INCR n; MULTI; INCR n; SELECT 2; INCR n; EXEC; INCR n")
	r.copy(9, "INCR n; INCR n")
	r.copy(0, "INCR n; MULTI; SELECT 9; INCR n; EXEC")
	r.copy(1, "MULTI; SELECT 3; GET; EXEC") // which the mirror aborts
	r.copy(3, "INCRBY n 7")
	for db, want := range []string{"3", "1", "2", "7"} {
		r.expect(fmt.Sprintf("SELECT %d; GET n", db), "$1 "+want)
	}
	if stats := r.Stats(); stats.Drops["database"] != 6 || stats.Dropped != 6 {
		t.Errorf("drops: %v", stats.Drops)
	}
}

func TestOrderAcrossTaps(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	var turn sync.Mutex // stands for the primary's replies
	var loops sync.WaitGroup
	var want []string
	padding := resp.Command("SET", "padding", strings.Repeat("x", blockBytes+1))
	for range 4 {
		tap := r.NewTap()
		loops.Go(func() {
			for i := range 3000 {
				turn.Lock()
				want = append(want, strconv.Itoa(len(want)))
				tap.Copy(0, resp.Command("RPUSH", "history", want[len(want)-1]), time.Now(), 0)
				turn.Unlock()
				if i%100 == 0 {
					tap.Copy(1, padding, time.Now(), 0)
				}
			}
		})
	}
	loops.Wait()
	r.settle()
	if got := r.canary.Client().LRange(t.Context(), "history", 0, -1).Val(); !slices.Equal(got, want) {
		t.Errorf("%d entries of %d, or out of order", len(got), len(want))
	}
}

func TestPopFollowsThePushThatFedIt(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	producer := r.NewTap()
	answered := time.Now().Add(time.Hour) // so that only the shutdown ends the pop's wait
	r.tap.CopyPop(0, requests("LMOVE jobs working LEFT RIGHT"), answered)
	r.tap.Copy(0, requests("LMOVE working done LEFT RIGHT"), answered, 0)
	time.Sleep(2 * batchDelay)
	producer.Copy(0, requests("RPUSH jobs one two"), answered.Add(-time.Millisecond), 0)
	r.stop()
	r.expect("LRANGE done 0 -1", "*1 $3 one")
}

func TestScriptsFollowTheirCalls(t *testing.T) {
	t.Parallel()
	r := start(t, func(cfg *config.Config) { cfg.Mirror.Percent = 50 })
	picked := func(want bool) string {
		for i := 0; ; i++ {
			if key := strconv.Itoa(i); r.tap.filter.picks(&unit{keyed: true, key: []byte(key)}) == want {
				return key
			}
		}
	}
	const evaluated, loaded = "redis.call('INCR',KEYS[1])", "redis.call('INCRBY',KEYS[1],10)"
	in, out := picked(true), picked(false)
	calls := fmt.Sprintf("MULTI; EVALSHA %[1]s 1 %[3]s; EXEC; EVALSHA %[2]s 1 %[3]s",
		strings.ToUpper(redis.NewScript(evaluated).Hash()), redis.NewScript(loaded).Hash(), in)
	r.copy(0, "EVAL "+evaluated+" 1 "+out+"; SCRIPT LOAD "+loaded+";"+calls)
	r.expect("MGET "+in+" "+out, "*2 $2 11 $-1")
	r.copy(0, "SCRIPT FLUSH;"+calls)
	r.expect("GET "+in, "$2 22")

	r.canary.Kill()
	r.await("the link to break", func(s Stats) bool { return !s.Connected })
	r.canary.Restart()
	r.copy(0, calls)
	r.expect("GET "+in, "$2 11")
}

func TestNothingBlocksTheLink(t *testing.T) {
	t.Parallel()
	// Under new names, these are commands that the table lacks and the mirror knows.
	r := start(t, nil, "--rename-command", "APPEND", "MOD.APPEND", "--rename-command", "BRPOP", "MOD.WAIT")
	r.copy(0, "BLPOP l 0; XREAD BLOCK 0 STREAMS s $; MOD.WAIT l 0; NOPE k; XREAD STREAMS s 0; MULTI; BLPOP l 0; EXEC; SET last 1")
	r.expect("GET last", "$1 1")
	if stats := r.Stats(); stats.Drops["unsupported"] != 4 || stats.Sent != 5 {
		t.Errorf("sent %d, dropped %v", stats.Sent, stats.Drops)
	}
}

func TestOutcomesByCommand(t *testing.T) {
	t.Parallel()
	r := start(t, nil)
	r.expect("SET n text", "+OK")
	r.copy(0, "INCR a; INCR n; INCR a; INCR n")
	r.tap.Rejected(command.Named("INCR")[0], 6*time.Millisecond)
	r.tap.Rejected(command.Named("AUTH")[0], 0)
	r.tap.Drop()
	stats := r.settle()
	got := stats.Commands[0]
	if len(stats.Commands) != 1 || got.Primary != (Outcomes{Calls: 5, Errors: 1, Latency: 10 * time.Millisecond}) ||
		got.Mirror.Calls != 4 || got.Mirror.Errors != 2 || got.Mirror.MeanLatency() <= 0 || stats.Drops["too_big"] != 1 {
		t.Errorf("got %+v", stats)
	}
}

func TestNothingIsSentTwice(t *testing.T) {
	t.Parallel()
	r := start(t, func(cfg *config.Config) { cfg.Mirror.QueueBytes, cfg.Timeouts.Reply = config.KiB, 500*time.Millisecond })
	r.canary.Freeze()
	r.copy(0, "INCR n; INCR n; SET big "+strings.Repeat("x", 1024))
	stats := r.await("the mirror to time out", func(s Stats) bool { return !s.Connected && s.Drops["link_lost"] > 0 && s.QueuedBytes == 0 })
	if stats.Drops["link_lost"] != 2 || stats.Drops["queue_full"] != 1 || stats.QueuedBytes != 0 || !strings.Contains(stats.Problem, "no reply") {
		t.Errorf("got %+v", stats)
	}
	r.canary.Thaw() // it now runs what it was sent
	r.copy(0, "INCR m")
	r.stop()
	r.expect("MGET n m", "*2 $1 2 $1 1")
}

func TestMirrorBehindSentinelsWithTLSAndLogin(t *testing.T) {
	t.Parallel()
	upstream, pki := redistest.Start(t), redistest.NewPKI(t)
	secure, watched := redistest.StartTLS(t, pki), redistest.Start(t)
	secure.Client().Do(t.Context(), "ACL", "SETUSER", "copier", "on", ">pw", "~*", "+@write")
	for target, canary := range map[string]*redistest.Server{
		"rediss://copier:pw@" + secure.Addr: secure,
		"redis+sentinel://" + redistest.StartSentinels(t, 1, "canary", watched)[0].Addr + "/canary": watched,
	} {
		cfg := configFor(t, upstream.Addr, target)
		if canary == secure {
			cfg.Mirror.TLS.CA = pki.CA
		}
		r := runMirror(t, cfg, canary)
		r.copy(0, "SET k v")
		if r.settle(); canary.Client().Get(t.Context(), "k").Val() != "v" {
			t.Errorf("%s: %+v", target, r.Stats())
		}
	}
}

func TestUpstreamUnderAnotherNameIsRefused(t *testing.T) {
	t.Parallel()
	other := redistest.Start(t, "--requirepass", "pw")
	socket := filepath.Join(other.Dir, "upstream.sock")
	primary := redistest.Start(t, "--requirepass", "pw", "--unixsocket", socket)
	replica := redistest.StartReplica(t, primary)
	cluster := redistest.StartCluster(t, 2, 0)
	const login = "redis://:pw@"
	for _, c := range []struct {
		upstream, mirror, traffic string
		refused                   bool
	}{
		{login + primary.Addr, "unix://:pw@" + socket, "all", true},
		{primary.Addr, "unix://:pw@" + socket, "all", true}, // the proxy cannot log in to the upstream
		{"unix://" + socket, login + primary.Addr, "all", true},
		{login + primary.Addr, login + replica.Addr, "all", true},
		{login + primary.Addr, login + replica.Addr, "reads", false},
		{cluster.Primaries[0].Addr, cluster.Primaries[1].Addr, "reads", true},
		{login + primary.Addr, login + other.Addr, "all", false},
		{primary.Addr, login + other.Addr, "all", false},
	} {
		cfg := configFor(t, c.upstream, c.mirror)
		cfg.Mirror.Traffic = c.traffic
		if err := Check(t.Context(), cfg); errors.Is(err, ErrUpstream) != c.refused || !c.refused && err != nil {
			t.Errorf("%+v: %v", c, err)
		}
	}
	for mirror, want := range map[string]string{
		cluster.Primaries[0].Addr: "second respguard", other.Addr: "needs a password", login + other.Addr + "/2": "database",
	} {
		if err := Check(t.Context(), configFor(t, login+primary.Addr, mirror)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", mirror, err)
		}
	}
}

func TestMirrorIsCheckedOnEveryConnection(t *testing.T) {
	t.Parallel()
	upstream, canary := redistest.Start(t), redistest.Start(t)
	r := runMirror(t, configFor(t, upstream.Addr, canary.Addr), canary)
	canary.Client().Do(t.Context(), "REPLICAOF", "127.0.0.1", upstream.Port)
	redistest.Eventually(t, "the mirror to become a replica", func() bool {
		return strings.Contains(canary.Client().Info(t.Context()).Val(), "master_link_status:up")
	})
	canary.Client().ClientKillByFilter(t.Context(), "TYPE", "normal")
	r.await("the link to break", func(s Stats) bool { return !s.Connected })
	r.copy(0, "INCR n")
	stats := r.await("a refusal", func(s Stats) bool { return strings.Contains(s.Problem, ErrUpstream.Error()) && s.Dropped == 1 })
	if stats.Sent != 0 {
		t.Errorf("got %+v", stats)
	}
}

// BenchmarkCopy times the tap and the merge, which is all but the link's system calls.
func BenchmarkCopy(b *testing.B) {
	for _, depth := range []int{1, 256} {
		b.Run(strconv.Itoa(depth), func(b *testing.B) {
			m, _ := configure(configFor(b, "127.0.0.1:1", "127.0.0.1:2"), zap.NewNop())
			tap, queue := m.NewTap(), merger{mirror: m}
			batch := bytes.Repeat(resp.Command("SET", "key:000000123456", strings.Repeat("v", 32)), depth)
			b.ReportAllocs()
			for b.Loop() {
				if tap.Copy(0, batch, m.began, 0); m.queued.Load() > flushBytes {
					queue.discard(m.sequence.Load(), dropUnreachable)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*depth), "ns/command")
		})
	}
}
