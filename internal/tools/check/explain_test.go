package check_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/tools/check"
	"github.com/respguard/respguard/test/redistest"
)

func explain(t *testing.T, cfg *config.Config, line string, asker check.Asker) string {
	t.Helper()
	args, err := check.SplitCommand(line)
	if err != nil {
		return err.Error()
	}
	explanation, err := check.Explain(t.Context(), cfg, args, asker)
	if err != nil {
		return err.Error()
	}
	var text strings.Builder
	if err := explanation.WriteText(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

// fillHash gives key more fields than the default limits allow.
func fillHash(t *testing.T, s *redistest.Server, db int, key string) {
	t.Helper()
	args := []string{"HSET", key}
	for i := range 10_001 {
		args = append(args, fmt.Sprint(i), "v")
	}
	conn := redistest.Dial(t, s.Addr)
	conn.Do("SELECT", fmt.Sprint(db))
	if reply := conn.Do(args...); reply != ":10001\r\n" {
		t.Fatal(reply)
	}
}

func TestExplainNeverRunsTheCommand(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	fillHash(t, s, 0, "cart 1")
	fillHash(t, s, 2, "far")
	do(t, s, "HSET small a b", "CONFIG RESETSTAT")
	cfg := configFor(s)
	for line, phrases := range map[string][]string{
		`hgetall "cart 1"`:  {"HGETALL cart 1 would be refused: BIGKEY", "big_read", "10001"},
		`HGETALL small`:     {"would be passed"},
		`HGETALL far`:       {"would be passed", "missing"},
		`DEL 'cart 1'`:      {"would be sent as UNLINK"},
		`KEYS *`:            {"would be refused", "SCAN"},
		`FLUSHALL`:          {"would be sent with ASYNC"},
		`SET "a\x1b" value`: {`SET a\x1b would be passed`, "!\x1b"},
		`AUTH hunter2`:      {"!hunter2"},
		`GET "open`:         {"unbalanced quotes"},
		"GET a\nFLUSHALL":   {"one command on one line"},
		``:                  {"one command on one line"},
	} {
		expect(t, explain(t, cfg, line, check.Asker{}), phrases...)
	}
	expect(t, explain(t, cfg, "HGETALL far", check.Asker{DB: 2}), "would be refused")
	expect(t, explain(t, cfg, "HGETALL far", check.Asker{DB: 99}), "database 99")
	expect(t, s.Client().Info(t.Context(), "commandstats").Val(),
		"cmdstat_hlen", "!cmdstat_hgetall", "!cmdstat_del", "!cmdstat_unlink", "!cmdstat_keys", "!cmdstat_flushall", "!cmdstat_set")

	s.Kill()
	expect(t, explain(t, cfg, "KEYS *", check.Asker{}), "would be refused")
	expect(t, explain(t, cfg, "HGETALL small", check.Asker{}), "connection refused", "!passed")
}

func TestExplainFollowsTheClient(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	fillHash(t, s, 0, "big")
	do(t, s, "ACL SETUSER blind on >pw ~* +hgetall +del")
	cfg := configFor(s)
	cfg.Exemptions = []config.Exemption{{ClientName: "export", CIDR: netip.MustParsePrefix("10.0.0.0/8"), Reason: "the nightly job"}}
	expect(t, explain(t, cfg, "HGETALL big", check.Asker{Name: "export", IP: netip.MustParseAddr("10.1.1.1")}), "would be passed", "the nightly job")
	expect(t, explain(t, cfg, "HGETALL big", check.Asker{Name: "export", IP: netip.MustParseAddr("192.0.2.1")}), "would be refused")
	expect(t, explain(t, cfg, "HGETALL big", check.Asker{User: "nobody"}), "would be refused", "is not known")
	if s.AtLeast(7, 0) {
		expect(t, explain(t, cfg, "HGETALL big", check.Asker{User: "blind"}), "would be passed", "HLEN is denied")
		expect(t, explain(t, cfg, "DEL big", check.Asker{User: "blind"}), "passed unchanged")
	}
	cfg.Upstream.Username, cfg.Upstream.Password = "blind", "pw"
	expect(t, explain(t, cfg, "HGETALL big", check.Asker{}), "would be passed", "HLEN is denied")
	expect(t, explain(t, cfg, "DEL big", check.Asker{}), "passed unchanged", "may not run UNLINK")
}

func TestExplainOnClusterAsksTheKeysOwner(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 3, 0)
	fillHash(t, cluster.Primaries[2], 0, "foo")
	cfg := configFor(cluster.Primaries[0])
	expect(t, explain(t, cfg, "HGETALL foo", check.Asker{}), "would be refused", "10001")
	expect(t, explain(t, cfg, "DEL bar foo", check.Asker{}), "would be sent as UNLINK")
}

func TestExplainKnowsThrottles(t *testing.T) {
	t.Parallel()
	cfg := configFor(redistest.Start(t))
	cfg.Throttles = []config.Throttle{
		{Key: "feed:*", BytesPerSecond: new(20 * config.MiB), Reason: "a bug"}, {ClientName: "export", PerSecond: new(0.0), Reason: "not today"},
	}
	cfg.Exemptions = []config.Exemption{{Rule: config.RuleThrottle, Key: "feed:mine", Reason: "mine"}}
	expect(t, explain(t, cfg, "GET feed:1", check.Asker{}), "would be held until its turn, and then passed", "throttle 1 allows 20MiB of replies a second", "a bug")
	expect(t, explain(t, cfg, "GET feed:mine", check.Asker{}), "would be passed", "throttle 1 matches, and an exemption")
	expect(t, explain(t, cfg, "KEYS *", check.Asker{Name: "export"}), "would be refused: BIGKEY KEYS is stopped", "not today")
	expect(t, explain(t, cfg, "PING", check.Asker{Name: "export"}), "would be passed", "!throttle")
	cfg.Mode = config.Observe
	expect(t, explain(t, cfg, "SET k v", check.Asker{Name: "export"}), "passed and logged in observe mode")
}
