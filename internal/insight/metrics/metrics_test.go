package metrics

import (
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"go.uber.org/zap"
	"pgregory.net/rapid"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/insight/mirror"
	"github.com/respguard/respguard/internal/redis/command"
)

// sources have something in every metric.
func sources() Sources {
	c := &Counters{
		ReplyBytes: 5000, Links: map[LinkLabel]int64{{"dedicated", "blocking"}: 2},
		Closed: map[string]uint64{"client_buffer": 1}, Shards: map[string]uint64{"node\xff:7000": 9},
	}
	c.Commands[command.Named("GET")[0].ID] = 7
	c.ReplySizes[4], c.ReplySizes[5], c.ReplySizes[40] = 1, 2, 4
	c.Latency.Observe(100*time.Microsecond, 5)
	c.Latency.Observe(time.Hour, 1)
	recorder := hits.NewRecorder(hits.Options{Logger: zap.NewNop(), Config: config.Default})
	tap := recorder.NewTap()
	tap.Record(&hits.Hit{Action: hits.Blocked, Rule: "big_read", Command: "HGETALL", Key: []byte("cart:42")})
	tap.Count("big_del", hits.Rewritten)
	return Sources{
		Version: "v1", Counters: func() *Counters { return c }, Config: config.Default, Hits: recorder, LogDrops: func() uint64 { return 3 },
		Mirror: func() mirror.Stats {
			return mirror.Stats{Drops: map[string]uint64{"queue_full": 4}, Commands: []mirror.CommandStats{
				{Name: "SET", Primary: mirror.Outcomes{Calls: 10}, Mirror: mirror.Outcomes{Calls: 5, Errors: 2, Latency: time.Second}},
			}}
		},
	}
}

func scrapeText(t *testing.T) string {
	t.Helper()
	recorded := httptest.NewRecorder()
	promhttp.HandlerFor(NewRegistry(sources()), promhttp.HandlerOpts{}).ServeHTTP(recorded, httptest.NewRequest(http.MethodGet, "/", http.NoBody))
	return recorded.Body.String()
}

func TestScrape(t *testing.T) {
	text := scrapeText(t)
	for _, line := range []string{
		`info{mode="enforce",version="v1"} 1`,
		`commands_total{command="GET"} 7`,
		`guard_hits_total{action="blocked",rule="big_read"} 1`,
		`guard_hits_total{action="rewritten",rule="big_del"} 1`,
		`guard_hits_total{action="blocked",rule="keys"} 0`,
		`links{kind="dedicated",reason="blocking"} 2`,
		`shard_commands_total{shard="node\\xff:7000"} 9`,
		`command_duration_seconds_bucket{le="6.4e-05"} 0`,
		`command_duration_seconds_bucket{le="0.000128"} 5`,
		`command_duration_seconds_bucket{le="67.108864"} 5`,
		`command_duration_seconds_sum 3600.0005`,
		`command_duration_seconds_count 6`,
		`reply_size_bytes_bucket{le="15"} 1`,
		`reply_size_bytes_bucket{le="63"} 3`,
		`reply_size_bytes_count 7`,
		`log_dropped_total 3`,
		`mirror_dropped_total{cause="queue_full"} 4`,
		`mirror_commands_total{command="SET",side="primary"} 10`,
		`mirror_errors_total{command="SET",side="mirror"} 2`,
	} {
		if !strings.Contains(text, "\nrespguard_"+line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
	if strings.Contains(text, "cart") {
		t.Error("a key's name is in the metrics")
	}
	if problems, err := promlint.New(strings.NewReader(text)).Lint(); err != nil || len(problems) > 0 {
		t.Errorf("against Prometheus's conventions: %v %v", problems, err)
	}
}

func namesIn(text string) map[string]bool {
	names := map[string]bool{}
	for _, match := range regexp.MustCompile(`(respguard_\w+?)(?:_bucket|_sum|_count)?\b`).FindAllStringSubmatch(text, -1) {
		names[match[1]] = true
	}
	return names
}

func TestDocsAndAlertsNameRealMetrics(t *testing.T) {
	exported := namesIn(scrapeText(t))
	for path, complete := range map[string]bool{"../../../docs/monitoring.md": true, "../../../configs/alerts.yml": false} {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		named := namesIn(string(text))
		for _, name := range slices.Concat(slices.Collect(maps.Keys(named)), slices.Collect(maps.Keys(exported))) {
			if !exported[name] || complete && !named[name] {
				t.Errorf("%s: exported %v, in %s %v", name, exported[name], path, named[name])
			}
		}
	}
}

func TestHistogramPutsADurationBetweenItsBounds(t *testing.T) {
	bounds := slices.Concat([]float64{0}, LatencyBounds(), []float64{math.Inf(1)})
	rapid.Check(t, func(t *rapid.T) {
		d := time.Duration(rapid.Int64().Draw(t, "duration"))
		var h Histogram
		h.Observe(d, 3)
		i, seconds := slices.Index(h.Counts[:], 3), float64(max(d.Microseconds(), 1))/1e6
		if seconds*1.000001 < bounds[i] || seconds >= bounds[i+1] {
			t.Fatalf("%v is in the bucket from %v to %v", d, bounds[i], bounds[i+1])
		}
	})
}

// setAll sets every number in v, so that a field that Add forgets shows up.
func setAll(v reflect.Value, n int64) {
	switch v.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			setAll(field, n)
		}
	case reflect.Array:
		for i := range v.Len() {
			setAll(v.Index(i), n)
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.Zero(v.Type().Key()), reflect.ValueOf(n).Convert(v.Type().Elem()))
	default:
		v.Set(reflect.ValueOf(n).Convert(v.Type()))
	}
}

func TestAddCoversEveryField(t *testing.T) {
	var one, two, sum Counters
	setAll(reflect.ValueOf(&one).Elem(), 1)
	setAll(reflect.ValueOf(&two).Elem(), 2)
	sum.Add(&one)
	sum.Add(&one)
	if !reflect.DeepEqual(&sum, &two) || one.Shards[""] != 1 {
		t.Error("one and one do not make two")
	}
}

func BenchmarkObserve(b *testing.B) {
	var h Histogram
	for d := time.Duration(0); b.Loop(); d += 977 {
		h.Observe(d, 1)
	}
}
