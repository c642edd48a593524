package topology

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// Keys with the hash tags {b}, {c} and {a} are on the first, second and third of three primaries.
var (
	tags  = [3]string{"{b}", "{c}", "{a}"}
	slots = [3]int{3300, 7365, 15495}
)

const (
	ok        = "+OK"
	queued    = "+QUEUED"
	crossSlot = "-CROSSSLOT"
)

func bulk(text string) string { return fmt.Sprintf("$%d\r\n%s\r\n", len(text), text) }

func array(items ...string) string {
	return fmt.Sprintf("*%d\r\n%s", len(items), strings.Join(items, ""))
}

// do runs a command straight on a server, and returns its reply as text.
func do(t *testing.T, server *redistest.Server, args ...any) string {
	t.Helper()
	reply, err := server.Client().Do(t.Context(), args...).Result()
	if err != nil {
		t.Fatalf("%v on %s: %v", args, server.Addr, err)
	}
	return fmt.Sprint(reply)
}

func expectNext(t *testing.T, c *redistest.Conn, want string) {
	t.Helper()
	if got := c.ReadRaw(); got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

// migration moves one slot step by step, as redis-cli does.
type migration struct {
	t        *testing.T
	cluster  *redistest.Cluster
	slot     int
	from, to *redistest.Server
}

func beginMigration(t *testing.T, cluster *redistest.Cluster, slot, from, to int) migration {
	t.Helper()
	m := migration{t: t, cluster: cluster, slot: slot, from: cluster.Primaries[from], to: cluster.Primaries[to]}
	do(t, m.to, "CLUSTER", "SETSLOT", slot, "IMPORTING", do(t, m.from, "CLUSTER", "MYID"))
	do(t, m.from, "CLUSTER", "SETSLOT", slot, "MIGRATING", do(t, m.to, "CLUSTER", "MYID"))
	return m
}

func (m migration) move(key string) {
	m.t.Helper()
	do(m.t, m.from, "MIGRATE", "127.0.0.1", m.to.Port, key, 0, 20_000)
}

func (m migration) finish() {
	m.t.Helper()
	for _, key := range m.from.Client().ClusterGetKeysInSlot(m.t.Context(), m.slot, 1<<20).Val() {
		m.move(key)
	}
	id := do(m.t, m.to, "CLUSTER", "MYID")
	for _, node := range append([]*redistest.Server{m.to, m.from}, m.cluster.Primaries...) {
		do(m.t, node, "CLUSTER", "SETSLOT", m.slot, "NODE", id)
	}
}

// workers runs clients in the background until stop.
type workers struct {
	stopping atomic.Bool
	running  sync.WaitGroup
	rounds   []*atomic.Int64
}

// start repeats round until it returns false.
func (w *workers) start(t *testing.T, round func() bool) {
	rounds := new(atomic.Int64)
	w.rounds = append(w.rounds, rounds)
	t.Cleanup(w.stop)
	w.running.Go(func() {
		for !w.stopping.Load() && round() {
			rounds.Add(1)
		}
	})
}

// progress waits until each worker has made a whole round from now.
func (w *workers) progress(t *testing.T) {
	t.Helper()
	for _, rounds := range w.rounds {
		goal := rounds.Load() + 2
		harness.Eventually(t, "each client makes progress", func() bool { return rounds.Load() >= goal || t.Failed() })
	}
}

func (w *workers) stop() {
	w.stopping.Store(true)
	w.running.Wait()
}

func integer(reply string) (int64, bool) {
	digits, isInteger := strings.CutPrefix(strings.TrimSpace(reply), ":")
	n, err := strconv.ParseInt(digits, 10, 64)
	return n, isInteger && err == nil
}
