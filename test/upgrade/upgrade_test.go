// Package upgrade_test keeps a promise: what users stored with a release opens
// whole in every later one. Each folder of testdata is named after a released
// commit, whose binary wrote or accepted its files. Never edit or regenerate them.
package upgrade_test

import (
	"cmp"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/address"
	"github.com/respguard/respguard/internal/tools/purge"
	"github.com/respguard/respguard/internal/tools/report"
	"github.com/respguard/respguard/rules"
)

const firstRelease = "testdata/3230783/"

func load(t *testing.T, file string) *config.Config {
	t.Helper()
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	config.AddFlags(flags)
	if err := flags.Set("config", firstRelease+file); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.NewSource(flags).Load()
	if err == nil {
		_, err = rules.Compile(cfg)
	}
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestEverySettingKeepsItsMeaning(t *testing.T) {
	files := func(name string) config.ClientTLS {
		return config.ClientTLS{CA: "/tls/" + name + "-ca.pem", Cert: "/tls/" + name + ".pem", Key: "/tls/" + name + ".key", ServerName: name + ".test"}
	}
	// Field by field, so that a setting added later keeps its default.
	want := config.Default()
	want.Listen = []address.Address{{Network: "tcp", Addr: "127.0.0.1:7380"}, {Network: "unix", Addr: "/run/respguard.sock"}}
	want.Upstream = address.Address{Network: "tcp", Username: "app", Password: "secret", Sentinels: []string{"127.0.0.1:26379"}, MasterName: "primary"}
	want.Admin, want.AdminToken, want.Threads, want.Mode = "127.0.0.1:9381", "token", 3, config.Observe
	want.Sharing, want.RedactKeys, want.Pprof, want.TrustRemoteClients = false, true, true, true
	want.TLS.Cert, want.TLS.Key, want.TLS.ClientCA = "/tls/proxy.pem", "/tls/proxy.key", "/tls/clients.pem"
	want.UpstreamTLS, want.Sentinel.ClientTLS, want.Mirror.TLS = files("redis"), files("sentinel"), files("mirror")
	want.Sentinel.Username, want.Sentinel.Password, want.Sentinel.TLS = "watcher", "watching", true
	want.Cluster.Announce = "proxy.test:7380"
	want.Mirror.Address = &address.Address{Network: "tcp", Addr: "127.0.0.1:7379"}
	want.Mirror.Percent, want.Mirror.Traffic, want.Mirror.QueueBytes = 12.5, config.TrafficReads, 8*config.MiB
	want.Big.StringBytes, want.Big.Elements = 20*config.KiB, 5000
	want.Rules.Keys.Action, want.Rules.PaginateMaxBytes = config.Paginate, 64*config.MiB
	want.Rules.BigRead = config.Rule{Action: config.Paginate, MaxElements: 20_000, MaxBytes: 32 * config.MiB}
	want.Rules.BigDel = config.Rule{Action: config.Always, MaxElements: 300, MaxBytes: config.MiB}
	want.Rules.BigValue = config.Rule{Action: config.Block, MaxBytes: 2 * config.MiB}
	want.Rules.Denied = config.Denied{Action: config.Log, Commands: []string{"FLUSHALL", "CONFIG SET"}}
	want.Limits.MaxClients, want.Limits.MaxBulkBytes = 1000, 50*config.MiB
	want.Limits.ClientBuffer, want.Limits.TotalBuffer = 100*config.MiB, config.GiB
	want.Timeouts.Connect, want.Timeouts.Hold, want.Timeouts.Reply, want.Timeouts.Shutdown = time.Second, 500*time.Millisecond, 0, time.Minute
	want.Log.Level, want.Log.Format = "debug", "json"
	want.Exemptions = []config.Exemption{
		{
			Rule: "big_read", Command: "HGETALL", Key: "config:[a-c]*", User: "reports", ClientName: "export-*",
			CIDR: netip.MustParsePrefix("10.20.0.0/16"), DB: new(2), MaxElements: 50_000, MaxBytes: 64 * config.MiB,
			Until: time.Date(2031, 1, 1, 0, 0, 0, 0, time.UTC), Reason: "read once at start-up",
		},
		{Key: "cart:*", MaxElements: 10, Reason: "below the rule's limit, which is no error"},
	}
	if got := load(t, "respguard.yml"); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestPrintedExemptionsLoad(t *testing.T) {
	var got []string
	for _, e := range load(t, "exemptions.yml").Exemptions {
		got = append(got, e.Command+" "+e.Key)
	}
	want := []string{"SMEMBERS  =bin*\n", `LRANGE a,"b" é`, "ZRANGE board", `KEYS cart:\*`, "HGETALL cart:42", "XRANGE events"}
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("got %q", got)
	}
}

func TestPurgeReadsEveryKeyOfEveryReport(t *testing.T) {
	want := []purge.Target{
		{Key: " =bin\xff\n", Type: "set"}, {Key: `a,"b" é`, Type: "list"}, {Key: "blob", Type: "string"},
		{Key: "board", Type: "zset", DB: 3}, {Key: "cart:42", Type: "hash"}, {Key: "events", Type: "stream"},
	}
	for _, name := range []string{"scan.json", "scan.csv", "rdb.json", "rdb.csv", "report.json", "report.csv"} {
		text, err := os.ReadFile(firstRelease + name)
		if err != nil {
			t.Fatal(err)
		}
		got, err := purge.ReadReport(strings.NewReader(string(text)), 7)
		slices.SortFunc(got, func(a, b purge.Target) int { return cmp.Compare(a.Key, b.Key) })
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

// The proxy had collected its hits in observe mode, and then switched to paginate and exempted one key.
func TestReportReadsAProxyThatIsNotYetUpgraded(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeFile(w, r, firstRelease+"api-"+path.Base(r.URL.Path)+".json")
	}))
	defer proxy.Close()
	report, refusals, err := report.FetchRefusals(t.Context(), []string{proxy.URL}, "")
	if err != nil || len(report.Keys) != 7 {
		t.Fatalf("got %+v, %v", report, err)
	}
	var printed strings.Builder
	err = refusals.WriteExemptions(&printed)
	missing := func(want string) bool { return !strings.Contains(printed.String(), want) }
	if err != nil || strings.Count(printed.String(), "- rule:") != 2 || slices.ContainsFunc([]string{"LRANGE", "ZRANGE", "first release"}, missing) {
		t.Errorf("got %v and:\n%s", err, &printed)
	}
}
