package lazyfree

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/test/redistest"
)

type watched struct {
	*Watcher
	logs       *observer.ObservedLogs
	lazyExpire atomic.Bool
}

func watch(t *testing.T, upstream address.Address, interval time.Duration) *watched {
	cfg := config.Default()
	cfg.Upstream, cfg.Timeouts.Connect = upstream, 20*time.Second
	tracker, err := topology.NewTracker(cfg, zap.NewNop())
	endpoint, endpointErr := topology.Upstream(cfg)
	if err != nil || endpointErr != nil {
		t.Fatal(err, endpointErr)
	}
	core, logs := observer.New(zap.InfoLevel)
	w := &watched{logs: logs}
	w.Watcher = NewWatcher(Options{Endpoint: endpoint, Tracker: tracker, Logger: zap.New(core), Interval: interval, SetLazyExpire: w.lazyExpire.Store})
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { tracker.Run(ctx) })
	running.Go(func() { w.Run(ctx) })
	t.Cleanup(func() { stop(); running.Wait() })
	return w
}

func setAll(t *testing.T, value string, servers ...*redistest.Server) {
	for _, server := range servers {
		for _, setting := range Settings() {
			if err := server.Client().ConfigSet(t.Context(), setting.Name, value).Err(); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestWarnsOnceUntilEveryPrimaryHasThemOn(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t, 2, 0).Primaries
	setAll(t, "no", nodes...)
	w := watch(t, nodes[0].Address(), 10*time.Millisecond)
	redistest.Eventually(t, "a warning", func() bool { return w.Status() != nil })
	setAll(t, "yes", nodes[0])
	redistest.Eventually(t, "the first node to leave the warning", func() bool { return len(w.Status().Nodes) == 1 })
	if status := w.Status(); w.lazyExpire.Load() || w.logs.Len() != 1 || !slices.Equal(status.Nodes, []string{nodes[1].Addr}) {
		t.Fatalf("got %+v, %v, %v", status, w.lazyExpire.Load(), w.logs.All())
	}

	setAll(t, "yes", nodes[1])
	redistest.Eventually(t, "the warning to end", func() bool {
		return w.Status() == nil && w.lazyExpire.Load() && w.logs.FilterMessage("the lazyfree settings are on").Len() == 1
	})
	nodes[1].Kill()
	redistest.Eventually(t, "a dead primary to count as unknown", func() bool { return !w.lazyExpire.Load() })
}

func TestAFailoverIsNoticedAtOnce(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary)
	setAll(t, "yes", primary)
	setAll(t, "no", replica)
	sentinel := redistest.StartSentinels(t, 1, "main", primary)[0]
	w := watch(t, address.Address{Network: "tcp", Sentinels: []string{sentinel.Addr}, MasterName: "main"}, time.Hour)
	redistest.Eventually(t, "the first reading", w.lazyExpire.Load)
	redistest.Eventually(t, "a failover", func() bool { return sentinel.Client().Do(t.Context(), "SENTINEL", "FAILOVER", "main").Err() == nil })
	redistest.Eventually(t, "a warning", func() bool { return w.Status() != nil })
	if w.lazyExpire.Load() || w.Status().Nodes[0] != replica.Addr {
		t.Errorf("got %+v, %v", w.Status(), w.lazyExpire.Load())
	}
}

func TestADenialIsQuietAndNotRepeated(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--user", "app", "on", ">secret", "~*", "+@all", "-config")
	upstream := server.Address()
	upstream.Username, upstream.Password = "app", "secret"
	w := watch(t, upstream, time.Millisecond)
	denials := func() string { return server.Client().Info(t.Context(), "errorstats").Val() }
	redistest.Eventually(t, "a denial", func() bool { return strings.Contains(denials(), "NOPERM") })
	time.Sleep(200 * time.Millisecond) // many intervals
	errors := denials()
	if !strings.Contains(errors, "errorstat_NOPERM:count=1\r") || w.logs.Len() > 0 || w.Status() != nil || w.lazyExpire.Load() {
		t.Errorf("got %+v, %v, %s", w.Status(), w.logs.All(), errors)
	}
}
