package rows

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/respguard/respguard/bench/results"
	"github.com/respguard/respguard/bench/rig"
)

const (
	kib, mib   = 1 << 10, 1 << 20
	smallValue = 32

	direct    = string(rig.Direct)
	haproxy   = string(rig.HAProxy)
	predixy   = string(rig.Predixy)
	twemproxy = string(rig.Twemproxy)

	// noise is the ratio that stands for "no more", and flat the one for "stays flat".
	noise, flat = 1.05, 1.2
)

var (
	small       = Dataset{stringKind, 100_000, smallValue}
	million     = Dataset{stringKind, 1_000_000, smallValue}
	smallHashes = Dataset{hashKind, 100_000, 5}
	smallZSets  = Dataset{zsetKind, 100_000, 5}
	mebibytes   = strs(32, mib)
)

func strs(keys, size int) Dataset { return Dataset{stringKind, keys, size} }

type targets = []results.Target

func cpu(limit float64, against string) targets {
	return targets{{Metric: results.ProxyCPU, Against: against, Limit: limit}}
}

func throughput(limit float64, against string) targets {
	return targets{{Metric: results.Throughput, Against: against, Limit: limit}}
}

// The targets for each class of load.
var (
	deepPipeline = cpu(0.5, predixy)
	largeValues  = slices.Concat(cpu(0.6, predixy), cpu(0.8, haproxy))
	manyClients  = slices.Concat(cpu(1, predixy), cpu(0.7, haproxy))
	coldProbes   = cpu(1.1, predixy)
	anyOther     = cpu(1, results.BestRESPPeer)
)

// All returns every row. Neighbours share their data where they can.
func All() []*Row {
	return slices.Concat(
		group("core", core()), group("clients", clients()), group("pipelines", pipelines()),
		group("commands", commands()), group("churn", churning()), group("overhead", overhead()),
		group("tls", secured()), group("values", values()), group("arrays", arrays()), group("probes", probes()),
		group("cluster", clustered()), group("scale", scale()), group("paginate", paginated()), group("latency", delayed()),
		group("retries", retried()), group("hot", hot()), group("idle", idling()),
	)
}

func group(name string, rows []*Row) []*Row {
	for _, row := range rows {
		row.Group = name
		if row.Headline == "" {
			row.Headline = results.ProxyCPU
		}
		row.Stretch = max(row.Stretch, 1)
	}
	return rows
}

func core() []*Row {
	return []*Row{
		{
			Name: "stall", Traffic: besideHGETALL(Dataset{hashKind, 1, 1_000_000}, 1), Headline: results.P99, Stretch: 4, Stalls: true,
			Targets: targets{{Metric: results.P99, Against: results.BestOther, Limit: 0.01}},
		},
		{
			Name: "hgetall-cold", Traffic: readWhole(smallHashes, "HGETALL").by(50, 16),
			Targets: slices.Concat(throughput(0.85, predixy), throughput(0.8, predixy), coldProbes),
		},
		{Name: "get-p256", Traffic: get(small).by(8, 256), Targets: slices.Concat(deepPipeline, cpu(0.15, twemproxy))},
		{Name: "get-c50", Traffic: get(small).by(50, 1), Targets: slices.Concat(manyClients, cpu(0.95, twemproxy))},
	}
}

func clients() []*Row {
	return []*Row{
		{
			Name: "get-c1", Traffic: get(small).by(1, 1), Headline: results.P50,
			Targets: targets{{Metric: results.P50, Against: results.BestPeer, Limit: 1.1}},
		},
		{Name: "get-c8", Traffic: get(small).by(8, 1), Targets: anyOther},
		{Name: "get-c500", Traffic: get(small).by(500, 1), Targets: manyClients},
		{Name: "get-c5000", Traffic: get(small).by(5000, 1), Targets: manyClients, Stretch: 2},
		{Name: "set-c50", Traffic: set(small).by(50, 1), Targets: manyClients},
	}
}

func pipelines() []*Row {
	return []*Row{
		{Name: "get-p4", Traffic: get(small).by(50, 4), Targets: anyOther},
		{Name: "get-p16", Traffic: get(small).by(50, 16), Targets: anyOther},
		{Name: "get-p1000", Traffic: get(small).by(4, 1000), Targets: deepPipeline},
		{Name: "set-p64", Traffic: set(small).by(8, 64), Targets: anyOther},
		{Name: "set-p256", Traffic: set(small).by(8, 256), Targets: deepPipeline},
	}
}

func commands() []*Row {
	return []*Row{
		{Name: "mget-10", Traffic: mget(small, 10).by(50, 1), Targets: manyClients},
		{Name: "mget-100", Traffic: mget(small, 100).by(8, 4), Targets: anyOther},
		{Name: "multi", Traffic: transaction(small).by(50, 1), Targets: anyOther},
		{Name: "lua", Traffic: eval(small).by(50, 16), Targets: anyOther},
		{Name: "resp3-get", Traffic: inRESP3(get(small)).by(50, 1), Targets: cpu(0.7, haproxy)},
		{Name: "pubsub", Traffic: fanOut(2, 50, 16), Targets: anyOther},
		{Name: "blpop", Traffic: blockingPops(25), Targets: anyOther},
	}
}

func churning() []*Row {
	return []*Row{
		{Name: "connect", Traffic: churn("connect, GET, close", small, 8), Targets: anyOther},
		{Name: "connect-auth", Traffic: churn("connect, AUTH, GET, close", small, 8), Backend: rig.WithPassword, Targets: cpu(1.2, haproxy)},
	}
}

// overhead is what a feature costs, against the same build without it.
func overhead() []*Row {
	row := func(name string, t Traffic, with string, feature Feature, without Baseline, limit float64) *Row {
		t.Describe += ", " + with
		return &Row{Name: name, Traffic: t, Feature: feature, Baseline: &without, Targets: cpu(limit, results.OwnBaseline)}
	}
	exempt, unexempt := Feature{YAML: exemptions(1000, "tenant%d:*")}, Baseline{Label: "no exemptions"}
	unthrottled := Baseline{Label: "no throttles"}
	mirror, unmirrored := Feature{Mirror: true}, Baseline{Label: "no mirror"}
	return []*Row{
		row("exemptions-get", get(small).by(8, 256), "with 1,000 exemptions", exempt, unexempt, noise),
		row("exemptions-set", set(small).by(8, 256), "with 1,000 exemptions", exempt, unexempt, noise),
		row("exemptions-hgetall", readWhole(smallHashes, "HGETALL").by(50, 16), "with 2,000 exemptions that have a * at both ends",
			Feature{YAML: exemptions(2000, "*:t%d:*")}, unexempt, flat),
		row("throttle-get", get(small).by(8, 256), "with a throttle on other keys", Feature{YAML: throttles(1)}, unthrottled, noise),
		row("throttles-get", get(small).by(8, 256), "with 1,000 throttles on other keys and users", Feature{YAML: throttles(1000)}, unthrottled, flat),
		row("admin", get(small).by(8, 256), "with the admin server", Feature{}, Baseline{Label: "admin off", Feature: Feature{NoAdmin: true}}, noise),
		row("mirror-c50", get(small).by(50, 1), "all mirrored", mirror, unmirrored, 2),
		row("mirror-p64", set(small).by(8, 64), "all mirrored", mirror, unmirrored, 2),
		row("hits", get(strs(1000, 20*kib)).by(8, 4), "each a big-key hit", Feature{},
			Baseline{Label: "no hits", Feature: Feature{YAML: "big: {string_bytes: 1MiB}\n"}}, noise),
	}
}

func exemptions(n int, keyFormat string) string {
	var yaml strings.Builder
	yaml.WriteString("exemptions:\n")
	for i := range n {
		rule := []string{"big_read", "big_del", "big_value"}[i%3]
		fmt.Fprintf(&yaml, "  - {rule: %s, key: %q, reason: benchmark}\n", rule, fmt.Sprintf(keyFormat, i))
	}
	return yaml.String()
}

func throttles(n int) string {
	var yaml strings.Builder
	yaml.WriteString("throttles:\n")
	for i := range n {
		fmt.Fprintf(&yaml, "  - {"+[]string{`key: "tenant%d:*"`, "user: tenant%d"}[i%2]+", per_second: 1, reason: benchmark}\n", i)
	}
	return yaml.String()
}

func secured() []*Row {
	rows := []*Row{
		{Name: "tls-c50", Traffic: get(small).by(50, 1)},
		{Name: "tls-p256", Traffic: get(small).by(8, 256)},
		{Name: "tls-connect", Traffic: churn("connect, GET, close", small, 8)},
		{Name: "tls-1mib", Traffic: get(mebibytes).by(4, 1)},
	}
	for _, row := range rows {
		row.Describe += ", over TLS 1.3"
		row.TLS, row.Headline, row.Targets = true, results.Throughput, throughput(0.8, haproxy)
	}
	return rows
}

func values() []*Row {
	tenMebibytes := strs(4, 10*mib)
	return []*Row{
		{Name: "get-1mib", Traffic: get(mebibytes).by(4, 1), Targets: largeValues},
		{Name: "set-1mib", Traffic: set(mebibytes).by(4, 1), Targets: largeValues},
		{Name: "get-10mib", Traffic: get(tenMebibytes).by(2, 1), Targets: largeValues},
		{Name: "set-10mib", Traffic: set(tenMebibytes).by(2, 1), Targets: largeValues},
		{Name: "get-512kib", Traffic: get(strs(64, 512*kib)).by(8, 1), Targets: largeValues},
		{Name: "get-64kib", Traffic: get(strs(500, 64*kib)).by(8, 1), Targets: anyOther},
		{Name: "set-64kib", Traffic: set(strs(500, 64*kib)).by(8, 1), Targets: anyOther},
		{Name: "get-1kib", Traffic: get(strs(10_000, kib)).by(8, 16), Targets: anyOther},
		{Name: "get-1b", Traffic: get(strs(100_000, 1)).by(8, 256), Targets: deepPipeline},
	}
}

func arrays() []*Row {
	lists := Dataset{listKind, 100, 10_000}
	return []*Row{
		{Name: "lrange-100", Traffic: lrange(lists, 100).by(8, 4), Targets: anyOther},
		{Name: "lrange-10000", Traffic: readWhole(lists, "LRANGE", "0", "-1").by(4, 1), Targets: anyOther},
	}
}

func probes() []*Row {
	return []*Row{
		{Name: "hgetall-c50", Traffic: readWhole(smallHashes, "HGETALL").by(50, 1), Targets: manyClients},
		{Name: "resp3-hgetall", Traffic: hgetallRESP3(smallHashes).by(50, 16), Targets: anyOther},
		{Name: "hset", Traffic: hset(smallHashes).by(8, 256), Targets: deepPipeline},
		{Name: "hgetall-hot", Traffic: readWhole(Dataset{hashKind, 100, 5}, "HGETALL").by(50, 16), Targets: anyOther},
		{Name: "smembers-cold", Traffic: readWhole(Dataset{setKind, 100_000, 5}, "SMEMBERS").by(50, 16), Targets: coldProbes},
		{Name: "lrange-cold", Traffic: readWhole(Dataset{listKind, 100_000, 5}, "LRANGE", "0", "-1").by(50, 16), Targets: coldProbes},
		{Name: "zrange-cold", Traffic: readWhole(smallZSets, "ZRANGE", "0", "-1").by(50, 16), Targets: coldProbes},
		{Name: "del", Traffic: setThenDelete(50, 16), Targets: coldProbes},
	}
}

func clustered() []*Row {
	rows := []*Row{
		{Name: "cluster-p256", Traffic: get(small).by(8, 256), Targets: cpu(0.7, predixy)},
		{Name: "cluster-c50", Traffic: get(small).by(50, 1), Targets: cpu(1, predixy)},
		{Name: "cluster-mget", Traffic: mget(small, 10).by(50, 1), Targets: anyOther},
	}
	for _, row := range rows {
		row.Describe += ", on a Cluster of 3"
		row.Backend = rig.Cluster
	}
	return rows
}

// scale is ten times the clients, value size and keys, against the same build at one time.
func scale() []*Row {
	row := func(name string, tenfold Traffic, label string, onefold Traffic) *Row {
		return &Row{Name: name, Traffic: tenfold, Baseline: &Baseline{Label: label, Traffic: &onefold}, Targets: cpu(flat, results.OwnBaseline)}
	}
	return []*Row{
		row("10x-clients", get(small).by(500, 1), "50 clients", get(small).by(50, 1)),
		row("10x-value", get(strs(100_000, 10*smallValue)).by(50, 1), "32 B", get(small).by(50, 1)),
		row("10x-probed-keys", readWhole(Dataset{hashKind, 1_000_000, 5}, "HGETALL").by(50, 16),
			"100,000 keys", readWhole(smallHashes, "HGETALL").by(50, 16)),
		row("10x-keys", get(million).by(8, 256), "100,000 keys", get(small).by(8, 256)),
	}
}

func paginated() []*Row {
	rows := []*Row{
		{Name: "keys-few", Traffic: besideKEYS(million, "0000", 1000)},
		{Name: "keys-all", Traffic: besideKEYS(million, "", million.keys)},
	}
	for _, row := range rows {
		row.Feature.YAML = "rules: {keys: {action: paginate}}\n"
		row.Headline, row.Stretch, row.Stalls = results.P99, 2, true
		row.Targets = targets{{Metric: results.P99, Limit: 10_000}}
	}
	return rows
}

// delayed is long pipelines with a network between the proxy and Redis. Loopback
// hides a proxy that waits for Redis once for each command.
func delayed() []*Row {
	const repeats = 1000
	rows := []*Row{
		{Name: "rtt-get", Traffic: get(small).repeated(repeats)},
		{Name: "rtt-select", Traffic: selectThenGet(small).repeated(repeats)},
		{Name: "rtt-select-2db", Traffic: alternateDatabases(small).repeated(repeats / 2)},
		{Name: "rtt-cache", Traffic: cacheEntry(small).repeated(repeats)},
		{Name: "rtt-eval-hgetall", Traffic: evalThenRead(smallHashes).repeated(repeats)},
		{Name: "rtt-eval-del", Traffic: evalThenDelete(smallHashes).repeated(repeats)},
		{Name: "rtt-replace", Traffic: replaceHash(smallHashes).repeated(repeats)},
		{Name: "rtt-rename", Traffic: renameThenRead(smallHashes).repeated(repeats)},
		{Name: "rtt-bullmq", Traffic: bullMQJob(smallHashes).repeated(repeats)},
		{Name: "rtt-session", Traffic: springSession(smallHashes).repeated(repeats)},
		{Name: "rtt-celery", Traffic: celeryChord(smallZSets).repeated(repeats)},
		{Name: "rtt-ratelimit", Traffic: rateLimiter(smallZSets).repeated(repeats)},
		{Name: "rtt-sidekiq", Traffic: sidekiqJob(Dataset{setKind, 1, 5}).repeated(repeats)},
		{
			Name: "rtt-cluster-blpop", Traffic: pushThenPop(Dataset{scratchKind, repeats, smallValue}).repeated(repeats),
			Backend: rig.Cluster, FirstShardOnly: true,
		},
	}
	for _, row := range rows {
		row.Describe += ", 1 ms from Redis"
		row.RoundTrip, row.Headline = time.Millisecond, results.P50
		row.Targets = targets{{Metric: results.P50, Against: direct, Limit: 3}}
	}
	return rows
}

// retried is clients that answer a refusal by asking again at once.
func retried() []*Row {
	const clients = 10
	rows := []*Row{
		{Name: "retry-hgetall", Traffic: besideHGETALL(Dataset{hashKind, 1, 100_000}, clients)},
		{Name: "retry-xrange", Traffic: besideXRANGE(Dataset{streamKind, 1, 9000}, 5, 8900, clients)},
	}
	for _, row := range rows {
		row.Describe += "; Redis's CPU and commands are per retry"
		row.Headline, row.Stretch, row.Stalls = results.RedisCPU, 4, true
		row.Targets = targets{{Metric: results.RedisCommands, Limit: 1.5}, {Metric: results.P99, Limit: 10_000}}
	}
	return rows
}

func idling() []*Row {
	noCPU := results.Target{Metric: results.IdleCPU, Limit: 0.1}
	few := strs(100, smallValue)
	return []*Row{
		{Name: "idle-c50", Traffic: idle(few, 50), Headline: results.IdleCPU, Stretch: 4, Targets: targets{noCPU}},
		{
			Name: "idle-c10000", Traffic: idle(few, 10_000), Headline: results.ClientBytes, Stretch: 2,
			Targets: targets{noCPU, {Metric: results.ClientBytes, Limit: 4 * kib}},
		},
	}
}
