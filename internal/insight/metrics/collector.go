package metrics

import (
	"math"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/insight/mirror"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/keyname"
)

// Sources are read for each scrape.
type Sources struct {
	Version  string
	Counters func() *Counters
	Config   func() *config.Config
	Hits     *hits.Recorder
	Mirror   func() mirror.Stats // nil without a mirror
	LogDrops func() uint64
}

// NewRegistry returns every metric of the proxy and of its process.
func NewRegistry(sources Sources) *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{sources}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

type collector struct{ Sources }

// Describe sends nothing: which series exist depends on the traffic.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s, counters, cfg := scrape(out), c.Counters(), c.Config()
	s.gauge("info", "The version, and the mode in force.", "version", "mode")(1, c.Version, string(cfg.Mode))
	s.counter("log_dropped_total", "Log lines dropped because the log could not keep up.")(float64(c.LogDrops()))
	s.traffic(counters)
	s.connections(counters, cfg.Limits)
	s.guards(counters, c.Hits)
	if c.Mirror != nil {
		s.mirror(c.Mirror())
	}
}

// scrape writes one scrape's metrics.
type scrape chan<- prometheus.Metric

// family writes one series of a metric each time it is called.
type family func(value float64, labels ...string)

func (s scrape) counter(name, help string, labels ...string) family {
	return s.family(describe(name, help, labels...), prometheus.CounterValue)
}

func (s scrape) gauge(name, help string, labels ...string) family {
	return s.family(describe(name, help, labels...), prometheus.GaugeValue)
}

func (s scrape) family(desc *prometheus.Desc, kind prometheus.ValueType) family {
	return func(value float64, labels ...string) {
		for i := range labels {
			labels[i] = keyname.Printable(labels[i]) // invalid UTF-8 would panic
		}
		s <- prometheus.MustNewConstMetric(desc, kind, value, labels...)
	}
}

// histogram writes counts as cumulative buckets. bound gives the upper bound of
// a bucket, and whether it is exported; the others merge into the next.
func (s scrape) histogram(desc *prometheus.Desc, counts []uint64, sum float64, bound func(i int) (float64, bool)) {
	buckets, total := map[float64]uint64{}, uint64(0)
	for i, n := range counts {
		total += n
		if le, exported := bound(i); exported {
			buckets[le] = total
		}
	}
	s <- prometheus.MustNewConstHistogram(desc, total, sum, buckets)
}

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc("respguard_"+name, help, labels, nil)
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

func (s scrape) traffic(c *Counters) {
	commands := s.counter("commands_total", "Commands received.", "command")
	errors := s.counter("command_errors_total", "Error replies.", "command")
	for _, spec := range command.All() {
		if c.Commands[spec.ID] > 0 || c.Errors[spec.ID] > 0 {
			commands(float64(c.Commands[spec.ID]), spec.Name)
			errors(float64(c.Errors[spec.ID]), spec.Name)
		}
	}
	shards := s.counter("shard_commands_total", "Commands sent to each Cluster node.", "shard")
	for shard, n := range c.Shards {
		shards(float64(n), shard)
	}
	s.counter("redirects_total", "MOVED and ASK redirections followed.")(float64(c.Redirects))
	s.counter("request_bytes_total", "Bytes of requests.")(float64(c.RequestBytes))
	s.counter("reply_bytes_total", "Bytes of replies.")(float64(c.ReplyBytes))

	const fastest = 30e-6 // no round trip beats it
	bounds := LatencyBounds()
	s.histogram(describe("command_duration_seconds", "Time from sending a command to Redis until its reply."),
		c.Latency.Counts[:], float64(c.Latency.Micros)/1e6, func(i int) (float64, bool) {
			if i == len(bounds) {
				return 0, false
			}
			return bounds[i], (i+1)%steps == 0 && bounds[i] > fastest
		})
	s.histogram(describe("reply_size_bytes", "Size of replies on the wire."),
		c.ReplySizes[:], float64(c.ReplyBytes), func(bits int) (float64, bool) {
			return math.Ldexp(1, bits) - 1, bits >= 4 && bits <= 30 && bits%2 == 0
		})
}

func (s scrape) connections(c *Counters, limits config.Limits) {
	s.gauge("clients", "Clients connected.")(float64(c.Clients))
	s.gauge("clients_limit", "The setting limits.max_clients.")(float64(limits.MaxClients))
	s.counter("clients_accepted_total", "Client connections accepted.")(float64(c.Accepted))
	closed := s.counter("clients_closed_total", "Clients that the proxy closed or refused.", "cause")
	for cause, n := range c.Closed {
		closed(float64(n), cause)
	}
	links := s.gauge("links", "Connections to Redis, and why they are dedicated.", "kind", "reason")
	for label, n := range c.Links {
		links(float64(n), label.Kind, label.Reason)
	}
	s.counter("dials_total", "Attempts to connect to Redis.")(float64(c.Dials))
	s.counter("failed_dials_total", "Attempts to connect to Redis that failed.")(float64(c.FailedDials))
	s.gauge("buffered_bytes", "Bytes of requests and replies held in memory.")(float64(c.BufferedBytes))
	s.gauge("buffered_bytes_limit", "The setting limits.total_buffer.")(float64(limits.TotalBuffer))
}

func (s scrape) guards(c *Counters, recorder *hits.Recorder) {
	s.counter("probes_total", "Commands that the proxy sent to Redis for itself: size probes, permission checks, pagination steps and look-ups of big keys.")(float64(c.Probes))
	s.counter("merged_reads_total", "Reads that Redis was spared, since they shared the reply to another client's.")(float64(c.MergedReads))
	s.counter("merged_bytes_total", "The bytes of the replies to those reads.")(float64(c.MergedBytes))
	s.counter("failed_probes_total", "Size probes that failed, which lets their command through.")(float64(c.FailedProbes))
	s.gauge("throttle_waiting_clients", "Clients whose next command is waiting for a throttle.")(float64(c.ThrottleWaiting))
	s.counter("throttle_wait_seconds_total", "Time that clients have spent waiting for throttles.")(c.ThrottleWaited.Seconds())

	// A series that appeared with its first hit would hide that hit from increase().
	counts := map[hits.Label]uint64{}
	for _, rule := range config.RuleNames() {
		for _, action := range hits.ActionsOf(rule) {
			counts[hits.Label{Rule: rule, Action: action}] = 0
		}
	}
	totals, dropped := recorder.Totals()
	for _, total := range totals {
		counts[total.Label] = total.Hits
	}
	guardHits := s.counter("guard_hits_total", "Commands that met a rule or showed a big key.", "rule", "action")
	for label, n := range counts {
		guardHits(float64(n), label.Rule, label.Action.String())
	}
	s.counter("hit_details_dropped_total", "Hits that came too fast to be recorded with their key and client. They are still counted.")(float64(dropped))
}

func (s scrape) mirror(m mirror.Stats) {
	s.gauge("mirror_connected", "1 if the mirror is connected.")(oneIf(m.Connected))
	s.gauge("mirror_queued_bytes", "Bytes of commands that the mirror has yet to answer.")(float64(m.QueuedBytes))
	s.gauge("mirror_queued_bytes_limit", "The setting mirror.queue_bytes.")(float64(m.QueueLimit))
	s.counter("mirror_sent_total", "Commands sent to the mirror.")(float64(m.Sent))
	drops := s.counter("mirror_dropped_total", "Commands chosen for the mirror that it never answered.", "cause")
	for cause, n := range m.Drops {
		drops(float64(n), cause)
	}
	calls := s.counter("mirror_commands_total", "Replies of the primary and of the mirror.", "command", "side")
	errors := s.counter("mirror_errors_total", "Error replies of the primary and of the mirror.", "command", "side")
	seconds := s.counter("mirror_latency_seconds_total", "Time spent waiting for the primary and for the mirror.", "command", "side")
	for _, c := range m.Commands {
		for side, o := range map[string]mirror.Outcomes{"primary": c.Primary, "mirror": c.Mirror} {
			calls(float64(o.Calls), c.Name, side)
			errors(float64(o.Errors), c.Name, side)
			seconds(o.Latency.Seconds(), c.Name, side)
		}
	}
}
