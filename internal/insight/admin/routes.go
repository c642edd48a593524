package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/respguard/respguard/internal/insight/draft"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/insight/metrics"
)

// maxScrapes bounds the work that requests without a token can give the loops.
const maxScrapes = 16

func routes(o Options, access gate) http.Handler {
	started := time.Now()
	private := http.NewServeMux()
	private.Handle("/{$}", dashboard())
	private.Handle("/api/v1/keys", serveJSON(func() keys { return describeKeys(o.Hits.Snapshot()) }))
	private.Handle("/api/v1/stats", serveJSON(func() *stats { return readStats(o, started) }))
	private.Handle("/api/v1/policy", serveJSON(func() *Policy { return DescribePolicy(o.Config(), time.Now()) }))
	if o.Pprof {
		// Not cmdline: an address on the command line may hold a password.
		private.HandleFunc("/debug/pprof/", pprof.Index)
		private.HandleFunc("/debug/pprof/profile", pprof.Profile)
		private.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		private.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}

	registry := metrics.NewRegistry(metrics.Sources{
		Version: o.Version, Counters: o.Counters, Config: o.Config, Hits: o.Hits, Mirror: o.Mirror, LogDrops: o.LogDrops,
	})
	public := http.NewServeMux()
	public.Handle("/", access.private(private))
	public.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	public.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	public.HandleFunc("/readyz", func(w http.ResponseWriter, r *http.Request) {
		switch err := o.Ready(); {
		case err == nil:
			fmt.Fprintln(w, "ready")
		case access.admits(r):
			http.Error(w, "not ready: "+err.Error(), http.StatusServiceUnavailable)
		default:
			http.Error(w, "not ready", http.StatusServiceUnavailable)
		}
	})
	return access.everyRequest(public)
}

// keys is what /api/v1/keys gives.
type keys struct {
	*hits.Snapshot
	ThrottleDrafts []draft.Throttle `json:"throttle_drafts"`
}

func describeKeys(s *hits.Snapshot) keys { return keys{s, draft.Throttles(s)} }

func serveJSON[T any](read func() T) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(read()) // fails only if the client has gone
	}
}
