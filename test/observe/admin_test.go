package observe

import (
	"net/http"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

func TestMetricsCountWhatHappened(t *testing.T) {
	t.Parallel()
	_, proxy := harness.Front(t, harness.Options{Threads: 2})
	conn, subscriber := proxy.Dial(), proxy.Dial()
	expect(t, conn, "+OK", "SET", "secret-name", strings.Repeat("v", 2000))
	pipeline(conn, 300, func(int) []string { return []string{"GET", "secret-name"} })
	expect(t, conn, "-ERR", "INCR", "secret-name")
	expect(t, conn, "*0", "HGETALL", "absent")
	expect(t, subscriber, "*3", "SUBSCRIBE", "news")

	m := proxy.Metrics()
	equal(t, "GETs", m.Sum("respguard_commands_total", `command="GET"`), 300)
	equal(t, "errors", m.Sum("respguard_command_errors_total", `command="INCR"`), 1)
	equal(t, "replies of 1 to 4 KiB", m.Sum("respguard_reply_size_bytes_bucket", `le="4095"`)-m.Sum("respguard_reply_size_bytes_bucket", `le="1023"`), 300)
	equal(t, "clients", m.Sum("respguard_clients"), 2)
	equal(t, "links of subscribers", m.Sum("respguard_links", `kind="dedicated"`, `reason="subscription"`), 1)
	equal(t, "failed probes", m.Sum("respguard_failed_probes_total"), 0)
	equal(t, "hits", m.Sum(hitsTotal), 0)
	for name, least := range map[string]float64{
		"command_duration_seconds_count": 303, "reply_bytes_total": 600_000, "request_bytes_total": 2000, "probes_total": 1, "dials_total": 2, "clients_accepted_total": 2,
	} {
		if got := m.Sum("respguard_" + name); got < least {
			t.Errorf("%s is %v, want at least %v", name, got, least)
		}
	}
	if _, text := proxy.Get("/metrics"); strings.Contains(text, "secret-name") {
		t.Error("a key's name is in the metrics")
	}
	conn.Close()
	subscriber.Close()
	proxy.WaitMetric(0, "respguard_clients")
	proxy.WaitMetric(0, "respguard_buffered_bytes")
}

func TestReadinessFollowsRedisAndPolicyFollowsReloads(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{Config: "mode: enforce"})
	waitFor := func(path string, want int, text string) {
		t.Helper()
		harness.Eventually(t, path+" gives "+text, func() bool {
			status, body := proxy.Get(path)
			return status == want && strings.Contains(body, text)
		})
	}
	waitFor("/readyz", http.StatusOK, "ready")
	server.Stop()
	waitFor("/readyz", http.StatusServiceUnavailable, server.Addr)
	waitFor("/healthz", http.StatusOK, "ok")
	server.Restart()
	waitFor("/readyz", http.StatusOK, "ready")

	proxy.Reload("mode: observe\nrules: {big_read: {max_elements: 777}}")
	waitFor("/api/v1/policy", http.StatusOK, `"max_elements":777`)
	proxy.WaitMetric(1, "respguard_info", `mode="observe"`)
}

func TestTheMirrorIsShownBesideThePrimary(t *testing.T) {
	t.Parallel()
	canary := redistest.Start(t)
	expect(t, redistest.Dial(t, canary.Addr), "+OK", "SET", "counter", "not a number")
	_, proxy := harness.Front(t, harness.Options{Flags: []string{"--mirror", canary.Addr}})
	proxy.WaitMetric(1, "respguard_mirror_connected")
	pipeline(proxy.Dial(), 20, func(int) []string { return []string{"INCR", "counter"} })
	proxy.WaitMetric(20, "respguard_mirror_errors_total", `command="INCR"`, `side="mirror"`)
	equal(t, "the primary's replies", proxy.Metric("respguard_mirror_commands_total", `command="INCR"`, `side="primary"`), 20)
	_, stats := proxy.Get("/api/v1/stats")
	contains(t, stats, `"primary":{"calls":20,"errors":0`, `"mirror":{"calls":20,"errors":20`)
}

func TestATokenGuardsTheReport(t *testing.T) {
	t.Parallel()
	const token = "a-long-admin-token"
	_, proxy := harness.Front(t, harness.Options{Env: []string{"RESPGUARD_ADMIN_TOKEN=" + token}})
	for path, want := range map[string]int{"/healthz": 200, "/metrics": 200, "/": 401, "/api/v1/keys": 401} {
		status, _ := proxy.Get(path)
		equal(t, path, status, want)
	}
	without := harness.Run(t, "report", proxy.Admin, "--fail-on", "would_block")
	equal(t, "exit code without it", without.Code, 1)
	contains(t, without.Stderr, "RESPGUARD_ADMIN_TOKEN")
	equal(t, "exit code with it", harness.Run(t, "report", proxy.Admin, "--token", token).Code, 0)
}

func TestBackgroundLookupsCountAsProbes(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{})
	redistest.Dial(t, server.Addr).Do("SET", "blob", strings.Repeat("v", 20_000))
	expect(t, proxy.Dial(), "$20000", "GET", "blob") // a hit that needs no probe of its own
	waitEntry(t, proxy, "blob", lookedUp)
	equal(t, "probes for TYPE, PTTL, STRLEN and GETRANGE", proxy.Metric("respguard_probes_total"), 4)
}
