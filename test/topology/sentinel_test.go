package topology

import (
	"net/http"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

func sentinelURL(login string, sentinels []*redistest.Server) string {
	var addrs []string
	for _, sentinel := range sentinels {
		addrs = append(addrs, sentinel.Addr)
	}
	return "redis+sentinel://" + login + strings.Join(addrs, ",") + "/main"
}

func TestSentinelPrimaryKilledUnderLoad(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	replica := redistest.StartReplica(t, primary)
	sentinels := redistest.StartSentinels(t, 3, "main", primary)
	proxy := harness.Start(t, harness.Options{Upstream: sentinelURL("", sentinels), Threads: 2})
	var load workers
	appenders := startAppenders(t, &load, proxy, "a", "b", "c")

	primary.Kill()
	awaitPromotion(t, replica)
	load.progress(t)
	load.stop()
	for _, a := range appenders {
		a.verify(replica)
	}
}

// After a forced failover the old primary goes on taking writes, which are then lost.
func TestNothingGoesToTheOldPrimaryAfterTheAnnouncement(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t, "--requirepass", "data")
	replica := redistest.StartReplica(t, primary)
	sentinels := redistest.StartSentinels(t, 3, "main", primary, "requirepass watch")
	proxy := harness.Start(t, harness.Options{Upstream: sentinelURL(":data@", sentinels), Config: "sentinel: {password: watch}"})
	plain, blocked, watcher := proxy.Dial(), proxy.Dial(), proxy.Dial()
	harness.Must(t, plain, `AUTH data ; SET before 1`)
	harness.Must(t, watcher, `AUTH data ; WATCH k`)
	harness.Must(t, blocked, `AUTH data`)
	blocked.Send("BLPOP", "jobs", "0")
	harness.WaitStat(t, primary, "blocked_clients:", 1)

	// The sentinels cannot demote the old primary, so the proxy can learn of the failover only from them.
	do(t, primary, "ACL", "SETUSER", "default", "-slaveof", "-replicaof")
	sentinels[0].Freeze()
	events := redistest.Dial(t, sentinels[1].Addr)
	harness.Must(t, events, `AUTH watch ; SUBSCRIBE +switch-master`)
	do(t, sentinels[1], "SENTINEL", "FAILOVER", "main")
	events.ReadRaw()
	proxy.WaitLog(harness.Fields{"msg": "following the sentinels' primary", "primary": replica.Addr})

	harness.Expect(t, plain, `INCR after ; GET before`, ":1", bulk("1"))
	if do(t, replica, "GET", "after") != "1" || harness.Stat(t, primary, "cmdstat_incr:calls=") != 0 {
		t.Error("a write went to the old primary")
	}
	// State on the old primary cannot be carried over.
	blocked.ExpectClosed()
	watcher.ExpectClosed()
}

func TestSentinelGivenAsAServer(t *testing.T) {
	t.Parallel()
	sentinel := redistest.StartSentinels(t, 1, "main", redistest.Start(t))[0]
	proxy := harness.Start(t, harness.Options{Upstream: sentinel.Addr})
	form := "redis+sentinel://" + sentinel.Addr + "/main"
	if got := proxy.Dial().Do("GET", "k"); !strings.HasPrefix(got, "-ERR") || !strings.Contains(got, form) {
		t.Errorf("GET: %q", got)
	}
	if status, body := proxy.Get("/readyz"); status == http.StatusOK {
		t.Errorf("/readyz: %d %s", status, body)
	}
	proxy.WaitStderr(form)
}

func TestStartsBeforeRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Stop()
	proxy := harness.Start(t, harness.Options{Upstream: server.Addr, Config: "timeouts: {hold: 20s}"})
	isReady := func() bool {
		status, _ := proxy.Get("/readyz")
		return status == http.StatusOK
	}
	c := proxy.Dial()
	c.Send("INCR", "n")
	if isReady() {
		t.Error("ready without Redis")
	}
	server.Restart()
	expectNext(t, c, ":1\r\n")
	harness.Eventually(t, "the proxy is ready", isReady)
	server.Kill()
	harness.Eventually(t, "the proxy is not ready", func() bool { return !isReady() })
}
