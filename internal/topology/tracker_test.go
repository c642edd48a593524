package topology

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/test/redistest"
)

type tracking struct {
	*Tracker
	t    *testing.T
	logs *observer.ObservedLogs
}

func configFor(t *testing.T, upstream string) *config.Config {
	t.Helper()
	cfg := config.Default()
	var err error
	cfg.Upstream, err = address.Parse(upstream)
	if err != nil {
		t.Fatal(err)
	}
	// Longer than any wait here, so that a test fails if a frozen node is waited for.
	cfg.Timeouts.Connect = time.Minute
	return cfg
}

func track(t *testing.T, cfg *config.Config) tracking {
	t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	tracker, err := NewTracker(cfg, zap.New(core))
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { tracker.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return tracking{tracker, t, logs}
}

// await returns the first known map with these primaries.
func (tr tracking) await(primaries ...*redistest.Server) (m *Map) {
	tr.t.Helper()
	redistest.Eventually(tr.t, "the map has the primaries", func() bool {
		m = tr.Current()
		return m.Known && slices.EqualFunc(m.Nodes, primaries, func(n Node, s *redistest.Server) bool { return n.Addr == s.Addr })
	})
	return m
}

func (tr tracking) awaitLog(text string) {
	tr.t.Helper()
	redistest.Eventually(tr.t, "the log has "+text, func() bool { return strings.Contains(fmt.Sprint(tr.logs.All()), text) })
}

func (tr tracking) awaitUnready(cause string) {
	tr.t.Helper()
	redistest.Eventually(tr.t, "Ready to say "+cause, func() bool { return strings.Contains(errorText(tr.Ready()), cause) })
}

func do(t *testing.T, server *redistest.Server, args ...any) string {
	t.Helper()
	reply, err := server.Client().Do(t.Context(), args...).Result()
	if err != nil {
		t.Fatalf("%v: %v", args, err)
	}
	return fmt.Sprint(reply)
}

func TestStandaloneThatStartsLateAndDies(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Stop()
	tr := track(t, configFor(t, server.Addr))
	changes := make(chan *Map, 8)
	tr.OnChange(func(m *Map) { changes <- m })
	tr.awaitUnready("refused")
	if tr.Current().Known {
		t.Fatal("known before it has answered")
	}

	server.Restart()
	m := tr.await(server)
	announced := <-changes
	for !announced.Known { // it accepts connections before it answers
		announced = <-changes
	}
	if announced != m || m.Cluster || m.Problem != nil || m.NodeOf(99) != 0 || tr.Ready() != nil {
		t.Fatalf("got %+v, ready: %v", m, tr.Ready())
	}

	connections := func() string {
		return server.Client().InfoMap(t.Context(), "stats").Item("Stats", "total_connections_received")
	}
	// A look that was asked for while it was down may still be to come. Polling would leave no such gap.
	redistest.Eventually(t, "the server to be left alone", func() bool {
		before := connections()
		time.Sleep(pollInterval + 200*time.Millisecond)
		return strings.Count(do(t, server, "CLIENT", "LIST"), "\n") == 1 && connections() == before
	})

	server.Kill()
	tr.Refresh()
	tr.awaitUnready("refused")
	if tr.Current() != m {
		t.Error("the map changed, though the server is where it was")
	}
}

func TestNameThatDoesNotResolve(t *testing.T) {
	t.Parallel()
	// An empty label fails in the resolver itself, with no query sent.
	track(t, configFor(t, "no..such:6379")).awaitUnready("no such host")
}

func TestLoginThatFailsStillServesClients(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--requirepass", "secret")
	for upstream, logged := range map[string]string{server.Addr: "needs a password", "redis://:wrong@" + server.Addr: "rejects the login"} {
		tr := track(t, configFor(t, upstream))
		if m := tr.await(server); m.Problem != nil || tr.Ready() != nil {
			t.Errorf("%s: problem %v, ready %v", upstream, m.Problem, tr.Ready())
		}
		tr.awaitLog(logged)
		tr.ReportMode("cluster")
		tr.awaitUnready("may run CLUSTER SLOTS")
	}
}

func TestClusterSurvivesItsSeed(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 1)
	p, seed := cluster.Primaries, cluster.Replicas[2]
	tr := track(t, configFor(t, seed.Addr))
	first := tr.await(p...)
	if !first.Cluster || first.NodeOf(0) != 0 || first.NodeOf(SlotCount-1) != 2 || first.IndexOf(p[1].Addr) != 1 || first.IndexOf(seed.Addr) != -1 {
		t.Fatalf("got %+v", first.Nodes)
	}
	if got := first.AppendKeys(nil, split("mset a 1 b 2")); !slices.Equal(got, []int{1, 3}) {
		t.Errorf("the keys of MSET are at %v", got)
	}
	tr.Refresh()
	time.Sleep(4 * refreshGap)
	if m := tr.Current(); m != first && m.Keyless == first.Keyless {
		t.Error("a new map, though nothing changed")
	}

	seed.Kill()
	p[0].Freeze()
	if err := tr.Ready(); err != nil {
		t.Errorf("with two shards up: %v", err)
	}
	redistest.Eventually(t, "commands without keys to avoid the frozen node", func() bool { return tr.Current().Keyless > 0 })
	do(t, cluster.Replicas[0], "CLUSTER", "FAILOVER", "TAKEOVER")
	promoted := tr.await(cluster.Replicas[0], p[1], p[2])

	// The old primary wakes up still claiming its slots.
	p[0].Thaw()
	for range 10 {
		tr.Refresh()
		time.Sleep(refreshGap)
		if !slices.Equal(tr.Current().Nodes, promoted.Nodes) {
			t.Fatalf("went back to %v", tr.Current().Nodes)
		}
	}
}

func TestClusterOfOneNode(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(redistest.Start(t).Dir, "node.sock")
	node := redistest.Start(t, "--cluster-enabled", "yes", "--unixsocket", socket)
	tr := track(t, configFor(t, "unix://"+socket))
	redistest.Eventually(t, "a Cluster with no slots is known", func() bool { return tr.Current().Cluster })
	if m := tr.Current(); len(m.Nodes) != 1 || m.NodeOf(5) != -1 {
		t.Fatalf("got %v", m.Nodes)
	}
	// A node that has met no other gives its host as "".
	do(t, node, "CLUSTER", "ADDSLOTS", 5)
	if m := tr.await(node); m.NodeOf(5) != 0 || m.NodeOf(6) != -1 {
		t.Errorf("slots 5 and 6 are at %d and %d", m.NodeOf(5), m.NodeOf(6))
	}
}

func TestClusterWithTLSAndHostnames(t *testing.T) {
	t.Parallel()
	pki := redistest.NewPKI(t)
	args, host := []string{"--cluster-enabled", "yes", "--tls-cluster", "yes"}, "127.0.0.1"
	if redistest.Installed(t).AtLeast(7, 0) {
		host = "localhost"
		args = append(args, "--cluster-announce-hostname", host, "--cluster-preferred-endpoint-type", "hostname")
	}
	node := redistest.StartTLS(t, pki, args...)
	do(t, node, "CLUSTER", "ADDSLOTS", 5)
	cfg := configFor(t, "rediss://"+node.Addr)
	cfg.UpstreamTLS.CA = pki.CA
	tr := track(t, cfg)
	redistest.Eventually(t, "the Cluster is known", func() bool { return tr.Current().Cluster })
	found := tr.Current().Nodes[0]
	conn, err := tr.DialNode(t.Context(), found)
	if err != nil || found.Addr != net.JoinHostPort(host, strconv.Itoa(node.Port)) {
		t.Fatalf("%v: %v", found, err)
	}
	if got := redistest.Wrap(t, conn).Do("PING"); got != "+PONG\r\n" {
		t.Errorf("PING: %q", got)
	}
}

// Two nodes that have never met stand for two views; only what they claim matters.
func TestSurveyPrefersTheNewestViewOfTheSameCluster(t *testing.T) {
	t.Parallel()
	lone := func(epoch int) (*redistest.Server, *Endpoint, *clusterView) {
		server := redistest.Start(t, "--cluster-enabled", "yes")
		do(t, server, "CLUSTER", "SET-CONFIG-EPOCH", epoch)
		do(t, server, "CLUSTER", "ADDSLOTS", 1)
		endpoint, _ := Upstream(configFor(t, server.Addr))
		view, err := askView(t.Context(), server.Client(), endpoint.seed())
		if err != nil {
			t.Fatal(err)
		}
		return server, endpoint, view
	}
	older, endpoint, view := lone(1)
	newer, _, newerView := lone(9)
	survey := func(from *clusterView) string {
		s := newSurveyor(endpoint, from)
		defer s.close()
		for range 20 { // a slow answer is left for the next survey
			if err := s.survey(t.Context()); err != nil || s.view.source.Addr == newer.Addr {
				break
			}
		}
		return s.view.shards[0].primary.Addr
	}

	start := *view
	start.shards = slices.Concat(view.shards, newerView.shards)
	if got := survey(&start); got != older.Addr {
		t.Errorf("followed %s, a node of another Cluster", got)
	}
	for id := range newerView.ids {
		start.ids[id] = true
	}
	if got := survey(&start); got != newer.Addr {
		t.Errorf("followed %s, which has the older view", got)
	}
	newer.Kill()
	start.shards, start.progress = newerView.shards, newerView.progress
	if got := survey(&start); got != newer.Addr {
		t.Errorf("went back to %s", got)
	}
}

func TestDiscover(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t, "--requirepass", "secret")
	replica := redistest.StartReplica(t, primary)
	sentinel := redistest.StartSentinels(t, 1, "main", primary)[0]
	cluster := redistest.StartCluster(t, 2, 1)
	pair := fmt.Sprint(primary.Addr, replica.Addr)
	for upstream, want := range map[string]string{
		"redis://:secret@" + primary.Addr:                       "standalone " + pair,
		"redis+sentinel://:secret@" + sentinel.Addr + "/main":   "sentinel " + pair,
		"redis+sentinel://:secret@" + sentinel.Addr + "/other":  `no master named "other", but one named "main"`,
		"redis+sentinel://" + cluster.Primaries[0].Addr + "/me": "it is not a sentinel",
		primary.Addr:  "needs a password",
		sentinel.Addr: "redis+sentinel://" + sentinel.Addr + "/main",
		cluster.Replicas[1].Addr: "cluster " + cluster.Primaries[0].Addr + cluster.Replicas[0].Addr +
			cluster.Primaries[1].Addr + cluster.Replicas[1].Addr,
	} {
		// A Cluster lists a replica only once it has heard of that replica's first byte.
		redistest.Eventually(t, upstream+" to give "+want, func() bool {
			layout, err := Discover(t.Context(), configFor(t, upstream))
			if err != nil {
				return strings.Contains(err.Error(), want)
			}
			got := string(layout.Kind) + " "
			for _, shard := range layout.Shards {
				for _, server := range append([]address.Address{shard.Primary}, shard.Replicas...) {
					got += server.Addr
				}
			}
			return got == want && layout.ShardOf([]byte("a")) == len(layout.Shards)-1 && layout.UnservedSlots == 0
		})
	}
}
