package rows

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/respguard/respguard/bench/load"
	"github.com/respguard/respguard/bench/results"
)

// hot is many clients on one big key, and what merging their reads costs those who do not need it.
func hot() []*Row {
	const clients = 50
	value, hash := strs(1, 1_500_000), Dataset{hashKind, 1, 5000}
	sparesRedis := targets{
		{Metric: results.RedisCPU, Against: direct, Limit: 0.1},
		{Metric: results.RedisOutput, Against: direct, Limit: 0.1},
	}
	crowd := func(name string, op operation, faster targets) *Row {
		return &Row{
			Name: name, Traffic: op.by(clients, 1), Headline: results.Throughput, Stretch: 4, Stalls: true,
			Targets: slices.Concat(sparesRedis, faster),
		}
	}
	bystander := func(name string, op operation) *Row {
		return &Row{
			Name: name, Traffic: op.besideGETs(clients), Headline: results.P99, Stretch: 4, Stalls: true,
			Targets: targets{{Metric: results.P99, Against: direct, Limit: 0.2}},
		}
	}
	unmerged := &Baseline{Label: "no merging", Feature: Feature{YAML: "merge_reads: false\n"}}
	unaffected := func(name string, t Traffic) *Row {
		return &Row{
			Name: name, Traffic: t, Baseline: unmerged, Stretch: 2,
			Targets: slices.Concat(cpu(1.03, results.OwnBaseline), throughput(0.97, results.OwnBaseline)),
		}
	}
	paginate, walk := Feature{YAML: "rules: {big_read: {action: paginate}}\n"}, hgetallDiscarded(Dataset{hashKind, 1, 1_000_000})
	return []*Row{
		crowd("hot-get", get(value), throughput(2, results.BestPeer)),
		bystander("hot-get-others", get(value)),
		crowd("hot-hgetall", hgetallDiscarded(hash), throughput(5, direct)),
		bystander("hot-hgetall-others", hgetallDiscarded(hash)),
		{
			Name: "hot-slow-readers", Traffic: get(strs(1, 10_000_000)).readSlowlyBy(200, 4_000_000), Headline: results.PeakMemory, Stalls: true,
			Targets: targets{{Metric: results.PeakMemory, Limit: 300 * mib}, {Metric: results.WarmPeakMemory, Limit: 300 * mib}},
		},
		{
			Name: "hot-paginate", Traffic: walk.walkedBy(20), Headline: results.Walks, Stalls: true,
			// Without merging, most of the clients would wait too long for their turn and be refused.
			Feature: paginate, Baseline: &Baseline{Label: "1 client", Feature: paginate, Traffic: new(walk.walkedBy(1))},
			Targets: targets{{Metric: results.Walks, Limit: 2}},
		},
		unaffected("hot-small", get(small).by(8, 256)),
		unaffected("hot-small-candidate", getAfterLargeRead(small, value.size, 8, 256)),
		unaffected("hot-lone-1500kb", get(value).by(1, 1)),
		unaffected("hot-lone-100kb", get(strs(1, 100_000)).by(1, 1)),
	}
}

// hgetallDiscarded checks a reply's first line and its size, which do not depend on the order of
// the fields. Parsing each of them would make the load the bottleneck.
func hgetallDiscarded(d Dataset) operation {
	return operation{describe: "HGETALL", data: d, add: func(e *load.Exchange, prefix string, i int) {
		ask(e, "HGETALL", d.key(prefix, i))
		wantRaw(e, fmt.Sprintf("*%d\r\n", 2*d.size))
		var fields load.Exchange
		wantBulks(&fields, d.elements(i, 0, d.size)...)
		e.Discard = len(fields.Want)
	}}
}

// first is the operation on the first key.
func (op operation) first(prefix string) (e load.Exchange) {
	op.add(&e, prefix, 0)
	return e
}

func (op operation) besideGETs(clients int) Traffic {
	t := besideOthers(op.describe+" on "+op.data.describe(), op.data, load.Bystander{Offenders: clients, Warm: true},
		func(w *load.Bystander, prefix string) {
			served := op.first(prefix)
			w.Served = &served
		})
	t.PayloadBytes = op.first("").Bytes()
	return t
}

func (op operation) readSlowlyBy(clients, bytesPerSecond int) Traffic {
	return Traffic{
		Describe: fmt.Sprintf("%s, %s that arrive together and read %s/s each, %s",
			op.describe, count(clients, "client"), humanize.Bytes(uint64(bytesPerSecond)), op.data.describe()),
		Data: []Dataset{op.data}, Conns: clients, PayloadBytes: op.data.size,
		Build: func(prefix string) load.Workload {
			return &load.Burst{Clients: clients, Exchange: op.first(prefix), BytesPerSecond: bytesPerSecond}
		},
	}
}

func (op operation) walkedBy(clients int) Traffic {
	return Traffic{
		Describe: fmt.Sprintf("%s, paginated, %s that arrive together, %s", op.describe, count(clients, "client"), op.data.describe()),
		Data:     []Dataset{op.data}, Conns: clients,
		Build: func(prefix string) load.Workload {
			return &load.Walks{Burst: load.Burst{Clients: clients, Exchange: op.first(prefix)}}
		},
	}
}

// getAfterLargeRead first has a large value read, which makes that read a candidate for merging.
// Its key is as long as the others, so that the proxy cannot tell them apart by length.
func getAfterLargeRead(d Dataset, largeBytes, clients, pipeline int) Traffic {
	t := get(d).by(clients, pipeline)
	t.Describe += ", while a large GET is a candidate for merging"
	t.Build = func(prefix string) load.Workload {
		key, value := d.stem(prefix)+strings.Repeat("L", len(d.key(prefix, 0))-len(d.stem(prefix))), filler(0, largeBytes)
		var write, read load.Exchange
		ask(&write, "SET", key, value)
		wantRaw(&write, load.OK)
		ask(&read, "GET", key)
		wantBulks(&read, value)
		w := get(d).closed(prefix, clients, pipeline)
		w.Opening = load.Turn{write, read}
		return w
	}
	return t
}
