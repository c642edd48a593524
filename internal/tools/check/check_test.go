package check_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/internal/tools/check"
	"github.com/respguard/respguard/test/redistest"
)

func configFor(s *redistest.Server) *config.Config {
	cfg := config.Default()
	cfg.Upstream = s.Address()
	cfg.Timeouts.Connect = 20 * time.Second
	return cfg
}

func do(t *testing.T, s *redistest.Server, commands ...string) {
	t.Helper()
	for _, command := range commands {
		var args []any
		for word := range strings.FieldsSeq(command) {
			args = append(args, word)
		}
		if err := s.Client().Do(t.Context(), args...).Err(); err != nil {
			t.Fatalf("%s: %v", command, err)
		}
	}
}

func printed(t *testing.T, r *check.Report) string {
	t.Helper()
	var text strings.Builder
	if err := r.WriteText(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func servers(t *testing.T, cfg *config.Config) string {
	t.Helper()
	var r check.Report
	r.Servers(t.Context(), cfg)
	return printed(t, &r)
}

// expect looks for each phrase, whatever the spacing. One that starts with ! must be absent.
func expect(t *testing.T, text string, phrases ...string) {
	t.Helper()
	flat := strings.Join(strings.Fields(text), " ")
	for _, phrase := range phrases {
		if words, absent := strings.CutPrefix(phrase, "!"); strings.Contains(flat, words) == absent {
			t.Errorf("expected %q in:\n%s", phrase, text)
		}
	}
}

func TestFixesSilenceTheirWarnings(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, "--lazyfree-lazy-expire", "no", "--appendonly", "yes", "--appendfsync", "always",
		"--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru", "--aof-rewrite-incremental-fsync", "no")
	do(t, s, "ACL SETUSER app on nopass ~app:* +hgetall +del", "ACL SETUSER idle on nopass ~* +set")
	var r check.Report
	r.Servers(t.Context(), configFor(s))
	text := printed(t, &r)
	expect(t, text, s.Version, "primary", "standalone", "user default may run the size probes and UNLINK", "allkeys-lru",
		"warn lazyfree lazyfree-lazy-expire is no", "warn persistence appendfsync is always", "!user idle", "0 failures")
	if s.AtLeast(7, 0) {
		expect(t, text, "user app may not run", "+hlen", "+memory|usage", "+unlink", "!+scard")
	} else {
		expect(t, text, "other users were not checked")
	}
	expect(t, s.Client().Info(t.Context(), "commandstats").Val(), "!cmdstat_unlink", "!cmdstat_del", "!cmdstat_hgetall")

	for _, finding := range r.Findings {
		if _, fix, ok := strings.Cut(finding.Fix, "CONFIG SET"); ok && finding.Level == check.Warn {
			do(t, s, "CONFIG SET"+strings.TrimSuffix(fix, ", and the same in redis.conf"))
		} else if strings.HasPrefix(finding.Fix, "ACL SETUSER") {
			do(t, s, finding.Fix)
		}
	}
	expect(t, servers(t, configFor(s)), "Redis frees big keys in the background", "0 failures, 0 warnings")
}

func TestRestrictedLogin(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, "--requirepass", "hunter2")
	do(t, s, "ACL SETUSER app on >hunter2 ~app:* +@all -@dangerous -unlink -hlen", "ACL SETUSER bare on >hunter2 ~* +smembers")
	cfg := configFor(s)
	cfg.Upstream.Username = "app"
	expect(t, servers(t, cfg), s.Version, "ACL SETUSER app +", "+hlen", "+unlink", "!+scard", "CONFIG GET is not available", "0 failures", "!hunter2")
	cfg.Upstream.Username = "bare"
	expect(t, servers(t, cfg), "+scard", "!+hlen", "!+unlink", "0 failures")
	cfg.Upstream.Username = "stranger"
	expect(t, servers(t, cfg), "WRONGPASS", "1 failure", "!hunter2")
	cfg.Upstream.Username, cfg.Upstream.Password = "", ""
	expect(t, servers(t, cfg), "needs a password", "1 failure")
}

func TestOptionalProbesAreOnlyNoted(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	do(t, s, "ACL SETUSER app on >secret ~* +@all -xinfo -hkeys -hstrlen -hscan -sscan -zrange -xrange -exists")
	cfg := configFor(s)
	cfg.Upstream.Username, cfg.Upstream.Password = "app", "secret"
	expect(t, servers(t, cfg), "user app may run the size probes", "note permissions user app lacks the optional probes",
		"+xinfo|groups", "+hkeys", "+hstrlen", "+hscan", "+sscan", "+zrange", "+xrange", "+exists", "!warn permissions")
	if s.AtLeast(7, 0) {
		expect(t, servers(t, configFor(s)), "user app lacks the optional probes", "!user default lacks")
	}
	cfg.Rules.BigRead.Action, cfg.Rules.BigDel.Action = config.Off, config.Always
	expect(t, servers(t, cfg), "!optional probes")
}

func TestRenamedCommandsAndLimits(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t, "--rename-command", "unlink", "", "--proto-max-bulk-len", "1mb", "--client-output-buffer-limit", "normal", "1mb", "0", "0")
	expect(t, servers(t, configFor(s)), "the server lacks UNLINK: DEL of a big key stays DEL",
		"set limits.max_bulk_bytes to 1MiB", "client-output-buffer-limit is set", "maxmemory is not set")
}

func TestServerThatIsDown(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	s.Kill()
	cfg := configFor(s)
	cfg.Mirror.Address = new(s.Address())
	expect(t, servers(t, cfg), "fail upstream "+s.Addr, "start Redis", "warn mirror", "1 failure")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	pki := redistest.NewPKI(t)
	cfg := configFor(redistest.StartTLS(t, pki))
	expect(t, servers(t, cfg), "use rediss://", "1 failure")
	cfg.Upstream.TLS = true
	expect(t, servers(t, cfg), "set ca to the CA", "1 failure")
	cfg.UpstreamTLS.CA = pki.CA
	expect(t, servers(t, cfg), "0 failures")
}

func TestSentinelAndReplica(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t, "--lazyfree-lazy-expire", "yes")
	replica := redistest.StartReplica(t, primary, "--lazyfree-lazy-expire", "no")
	sentinel := redistest.StartSentinels(t, 1, "main", primary)[0]
	expect(t, servers(t, configFor(replica)), "warn role replica", "may run the size probes and UNLINK")
	expect(t, servers(t, configFor(sentinel)), "redis+sentinel://"+sentinel.Addr+"/main", "1 failure")

	cfg := configFor(primary)
	cfg.Upstream = address.Address{Network: "tcp", Sentinels: []string{sentinel.Addr}, MasterName: "main"}
	expect(t, servers(t, cfg), "sentinel, primary at "+primary.Addr+", with 1 replica", "expires stalls Redis on "+replica.Addr+" fix", "0 failures")
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0, "--lazyfree-lazy-expire", "yes")
	odd := cluster.Primaries[2]
	do(t, odd, "CONFIG SET lazyfree-lazy-expire no")
	text := servers(t, configFor(cluster.Primaries[0]))
	expect(t, text, "cluster of 3 shards", "expires stalls Redis on "+odd.Addr+" fix", "may run the size probes and UNLINK", "0 failures")
	if count := strings.Count(text, odd.Version); count != 1 {
		t.Errorf("the version that all share is given %d times", count)
	}
	odd.Kill()
	expect(t, servers(t, configFor(cluster.Primaries[0])), "a primary does not answer", "1 failure")
}

func TestConfig(t *testing.T) {
	t.Parallel()
	pki := redistest.NewPKI(t)
	path := filepath.Join(t.TempDir(), "c.yml")
	text := fmt.Sprintf(`
mode: observe
tls: {cert: %q, key: %q}
exemptions:
  - {key: a, until: 2001-01-01, reason: "long \e[2Jago"}
  - {rule: big_read, max_elements: 5000, reason: low}
  - {cidr: 10.0.0.0/8, reason: office}
`, pki.ServerCert, pki.ServerKey)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.AddFlags(flags)
	if err := flags.Parse([]string{"--config", path, "--mode", "enforce"}); err != nil {
		t.Fatal(err)
	}
	source := config.NewSource(flags)
	cfg, err := source.Load()
	if err != nil {
		t.Fatal(err)
	}
	at := func(now time.Time) string {
		var r check.Report
		r.Config(cfg, source, now)
		return printed(t, &r)
	}
	now := time.Now()
	expect(t, at(now), "is valid", "--mode beats it", "exemption 1 (long", "!\x1b", "ok tls", "0 failures, 3 warnings",
		"exemption 2 (low) changes nothing: rule big_read already allows 10000 elements and 16MiB")
	cfg.Throttles = []config.Throttle{{Key: "feed:*", PerSecond: new(0.5), Reason: "a bug"}, {User: "batch", PerSecond: new(1.0), Until: now, Reason: "over"}}
	expect(t, at(now), "2 throttles", "throttle 1 (a bug) allows 0.5 commands a second", "throttle 2 (over) ended at", "!(over) allows")
	cfg.Listen[0].Network = "unix"
	expect(t, at(now), "exemption 3 (office) changes nothing: it names a network")
	expect(t, at(now.AddDate(1, 0, -1)), "warn tls")
	expect(t, at(now.AddDate(1, 0, 1)), "fail tls")
	cfg.UpstreamTLS.CA = pki.ServerKey
	expect(t, at(now), "fail tls upstream_tls: CA:")
}
