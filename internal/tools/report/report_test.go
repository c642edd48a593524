package report

import (
	"encoding/csv"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/rules"
)

func refusal(key, client, user string) hits.Hit {
	return hits.Hit{
		Action: hits.WouldBlock, Rule: "big_read", Command: "HGETALL", Key: []byte(key), Type: "hash", Elements: 20000,
		Client: hits.Client{Addr: "10.0.0.7:4000", Name: client, User: user}, Cost: rules.Cost{Elements: 20000},
	}
}

func snapshotOf(cfg *config.Config, all ...hits.Hit) *hits.Snapshot {
	recorder := hits.NewRecorder(hits.Options{Logger: zap.NewNop(), Config: func() *config.Config { return cfg }})
	tap := recorder.NewTap()
	for i := range all {
		tap.Record(&all[i])
	}
	return recorder.Snapshot()
}

func reportOf(all ...hits.Hit) *Report {
	return &Report{Proxies: []string{"a"}, Snapshot: hits.Merge(snapshotOf(config.Default(), all...))}
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// proxyWith serves some hits to those who have the token "s3cret".
func proxyWith(t *testing.T, all ...hits.Hit) string {
	t.Helper()
	snapshot := snapshotOf(config.Default(), all...)
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer s3cret" || r.URL.Path != keysPath {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		_ = json.NewEncoder(w).Encode(snapshot)
	})
}

func wantText(t *testing.T, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(got), " "), want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestFetchMergesEachProxyOnce(t *testing.T) {
	a, b := proxyWith(t, refusal("cart:1", "web", "shop")), proxyWith(t, refusal("cart:1", "web", "shop"), refusal("cart:2", "cron", ""))
	r, err := Fetch(t.Context(), []string{a, " http://" + b + "/ ", "HTTP://" + a + "/api/v1/keys", b + "/metrics?x=1#y"}, "s3cret")
	if err != nil {
		t.Fatal(err)
	}
	var byKey, byPattern strings.Builder
	_, _ = r.WriteText(&byKey, View{}), r.WriteText(&byPattern, View{ByPattern: true, Limit: 1})
	wantText(t, byKey.String(), "2 proxies since", ": 3 would_block", "would_block big_read HGETALL cart:1 0 hash 20,000 - 2 web shop 10.0.0.7",
		"cart:2 0 hash 20,000 - 1 cron - 10.0.0.7", "cart:1 Replace HGETALL")
	wantText(t, byPattern.String(), "PATTERN", "cart:* 0 hash 20,000 - 2 web", "1 more row")
}

func TestFetchNamesWhatWentWrong(t *testing.T) {
	good := proxyWith(t, refusal("cart:1", "web", ""))
	says := func(status int, body string) string {
		return serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "http://"+good+keysPath)
			w.WriteHeader(status)
			_, _ = io.WriteString(w, body)
		})
	}
	hangsUp := serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	for address, want := range map[string]string{
		"http://me:hunter2@" + good:        "token is missing or wrong",
		says(200, "<html>"):                "not a respguard admin server",
		says(200, `{"keys":[]}`):           "not a respguard admin server",
		says(403, "set \x1b[2Jit\nsecond"): `HTTP 403: set \x1b[2Jit`,
		says(302, ""):                      "HTTP 302",
		"me:hunter2@" + hangsUp:            "no admin server answers",
	} {
		r, err := Fetch(t.Context(), []string{good, address}, "s3cret")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") || r.Count(hits.WouldBlock) != 1 {
			t.Errorf("%s: %v, want %q beside the other proxy's report", address, err, want)
		}
	}
	for _, address := range []string{"", "redis://:hunter2@" + good, "http://me:hunter2@[x"} {
		if r, err := Fetch(t.Context(), []string{address}, ""); r != nil || err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", address, err)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	r := reportOf(refusal("=cmd()\x1b[2J\n,", "@SUM(1)\x07", "+u"))
	var text, table strings.Builder
	_, _ = r.WriteText(&text, View{}), r.WriteCSV(&table, View{})
	if strings.ContainsAny(text.String()+table.String(), "\x1b\x07") {
		t.Errorf("control characters in %q", text.String()+table.String())
	}
	rows, err := csv.NewReader(strings.NewReader(table.String())).ReadAll()
	if err != nil || len(rows) != 2 {
		t.Fatalf("%v: %q", err, rows)
	}
	wantText(t, strings.Join(rows[1], "|"), `would_block|big_read|HGETALL|\x3dcmd()\x1b[2J\x0a,|0|hash|20000|||1|\x40SUM(1)\x07||\x2bu|10.0.0.7|`)
}

func TestWhatATableLacksIsSaid(t *testing.T) {
	var all []hits.Hit
	for i := range 600 {
		all = append(all, refusal("cart:"+strconv.Itoa(i), "worker-"+strconv.Itoa(i), ""))
	}
	var byKey, byPattern, empty strings.Builder
	r := reportOf(all...)
	_, _, _ = r.WriteText(&byKey, View{Limit: 5}), r.WriteText(&byPattern, View{ByPattern: true}), reportOf().WriteText(&empty, View{})
	wantText(t, byKey.String(), "600 would_block", "495 more rows", "Refusals on more keys than a proxy lists: 100.")
	wantText(t, byPattern.String(), "592 (others)")
	wantText(t, empty.String(), "1 proxy since", ": no hits")
}
