package check_test

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/lazyfree"
	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/internal/tools/check"
	"github.com/respguard/respguard/test/redistest"
)

// notLazy is the default of Redis, but not of Valkey.
var notLazy = []string{"--lazyfree-lazy-expire", "no", "--replica-lazy-flush", "no"}

func fix(t *testing.T, cfg *config.Config) string {
	t.Helper()
	var r check.Report
	r.Fix(t.Context(), cfg)
	return printed(t, &r)
}

func expectLazy(t *testing.T, want bool, servers ...*redistest.Server) {
	t.Helper()
	for _, s := range servers {
		values, err := s.Client().ConfigGet(t.Context(), lazyfree.Pattern).Result()
		if off := lazyfree.Off(values); err != nil || (len(off) == 0) != want {
			t.Errorf("%s has these settings off: %v, %v", s.Addr, lazyfree.Names(off), err)
		}
	}
}

func TestFixReachesReplicasOfReplicas(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t, notLazy...)
	replica := redistest.StartReplica(t, primary, notLazy...)
	last := redistest.StartReplica(t, replica, notLazy...)
	servers(t, configFor(primary))
	expectLazy(t, false, primary, replica, last)

	expect(t, fix(t, configFor(primary)), "changed from no to yes:", "lazyfree-lazy-expire", "lost at a restart", "without a config file", "0 failures")
	expectLazy(t, true, primary, replica, last)
	expect(t, fix(t, configFor(primary)), "nothing to change", "!changed from", "0 failures, 0 warnings")
}

func TestFixLeavesAStrangerAtAReplicasAddressAlone(t *testing.T) {
	t.Parallel()
	primary, otherPrimary := redistest.Start(t), redistest.Start(t, notLazy...)
	otherReplica := redistest.StartReplica(t, otherPrimary, notLazy...)
	for _, stranger := range []*redistest.Server{otherPrimary, otherReplica} {
		redistest.Start(t, "--replicaof", "127.0.0.1", strconv.Itoa(primary.Port), "--replica-announce-port", strconv.Itoa(stranger.Port))
	}
	redistest.Eventually(t, "both replicas", func() bool {
		return strings.Count(primary.Client().Info(t.Context(), "replication").Val(), "state=online") == 2
	})
	expect(t, fix(t, configFor(primary)), "does not hold its data", otherPrimary.Addr, otherReplica.Addr)
	expectLazy(t, false, otherPrimary, otherReplica)
}

func TestFixSurvivesARestartWithAConfigFile(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "redis.conf")
	if err := os.WriteFile(path, []byte("lazyfree-lazy-expire no\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	s := redistest.StartWithConfigFile(t, path)
	expect(t, fix(t, configFor(s)), "survives a restart", "0 failures, 0 warnings")
	s.Restart()
	redistest.Eventually(t, "a new connection", func() bool { return s.Client().Ping(t.Context()).Err() == nil })
	expectLazy(t, true, s)
}

func TestFixOnSentinel(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t, notLazy...)
	replica, dead := redistest.StartReplica(t, primary, notLazy...), redistest.StartReplica(t, primary)
	sentinel := redistest.StartSentinels(t, 1, "main", primary)[0]
	dead.Kill()
	cfg := configFor(primary)
	cfg.Upstream = address.Address{Network: "tcp", Sentinels: []string{sentinel.Addr}, MasterName: "main"}
	expect(t, fix(t, cfg), "on "+dead.Addr+" fix: run check --fix again", "0 failures")
	expectLazy(t, true, primary, replica)
}

func TestFixOnClusterReachesANodeWithNoSlot(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 1, notLazy...)
	empty := redistest.Start(t, slices.Concat(notLazy, []string{"--cluster-enabled", "yes"})...)
	first := cluster.Primaries[0]
	do(t, first, "CLUSTER MEET 127.0.0.1 "+strconv.Itoa(empty.Port))
	redistest.Eventually(t, "the new node", func() bool {
		return strings.Contains(first.Client().ClusterNodes(t.Context()).Val(), empty.Client().ClusterMyID(t.Context()).Val())
	})
	expect(t, fix(t, configFor(cluster.Primaries[1])), "changed from no to yes", "0 failures")
	expectLazy(t, true, append(cluster.Nodes(), empty)...)
}

func TestFixPrintsTheParametersWhereConfigIsDenied(t *testing.T) {
	t.Parallel()
	const parameters = "lazyfree-lazy-expire yes"
	expect(t, fix(t, configFor(redistest.Start(t, "--rename-command", "CONFIG", ""))), "denied or renamed", parameters, "1 failure")

	s := redistest.Start(t, notLazy...)
	do(t, s, "ACL SETUSER app on >secret ~* +@all -@dangerous", "ACL SETUSER viewer on >secret ~* +@all -config +config|get", "CONFIG SET lazyfree-lazy-eviction yes")
	cfg := configFor(s)
	cfg.Upstream.Username, cfg.Upstream.Password = "app", "secret"
	expect(t, fix(t, cfg), "denied or renamed", parameters, "replicas may have been missed", "1 failure")
	cfg.Upstream.Username = "viewer"
	expect(t, fix(t, cfg), "refuses CONFIG SET", parameters, "!eviction", "!changed from", "1 failure")
	expectLazy(t, false, s)
}

func TestSlowlog(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	cfg := configFor(s)
	expect(t, servers(t, cfg), "ok slowlog", "!warn slowlog")
	for setting, phrase := range map[string]string{
		"slowlog-log-slower-than -1": "turns SLOWLOG off", "slowlog-log-slower-than 20001": "above rules.slow.max_time (20ms)",
		"slowlog-log-slower-than 0": "push the slow ones out", "slowlog-max-len 0": "keeps nothing", "slowlog-max-len 5": "misses the first ones",
	} {
		do(t, s, "CONFIG SET "+setting)
		var r check.Report
		r.Servers(t.Context(), cfg)
		expect(t, printed(t, &r), phrase, "!ok slowlog")
		for _, finding := range r.Findings {
			if finding.Topic == "slowlog" {
				do(t, s, strings.TrimSuffix(finding.Fix, ", and the same in redis.conf"))
			}
		}
		expect(t, servers(t, cfg), "ok slowlog")
	}
	cfg.Rules.Slow.MaxTime = 5 * time.Millisecond
	expect(t, servers(t, cfg), "CONFIG SET slowlog-log-slower-than 5000")

	do(t, s, "ACL SETUSER app on >secret ~* +@all -@dangerous")
	cfg.Upstream.Username, cfg.Upstream.Password = "app", "secret"
	expect(t, servers(t, cfg), "user app may not run SLOWLOG GET", "ACL SETUSER app +slowlog|get", "note slowlog")
	cfg.Rules.Slow.Action = config.Off
	expect(t, servers(t, cfg), "!slowlog")
	expect(t, servers(t, configFor(redistest.Start(t, "--rename-command", "SLOWLOG", ""))), "the server lacks SLOWLOG")
}
