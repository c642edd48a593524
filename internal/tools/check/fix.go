package check

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/lazyfree"
	"github.com/respguard/respguard/internal/topology"
)

const (
	fixTopic = "--fix"
	// maxFixedNodes ends the walk from replica to replica. A Cluster is meant for up to 1,000 nodes.
	maxFixedNodes = 10_000
)

// fixTarget is one server, and what became of it.
type fixTarget struct {
	topology.Node
	isPrimary bool
	// source is the server that named this one as its replica, outside a Cluster. The address that it
	// gave, such as 127.0.0.1:6379, may lead to a different server from here.
	source *fixTarget

	facts  *facts // nil unless it has answered, and belongs to the deployment
	report Report
}

// Fix turns the lazyfree settings on, on every server of the upstream, and reports what it changed.
// Servers says why an upstream cannot be reached.
func (r *Report) Fix(ctx context.Context, cfg *config.Config) {
	endpoint, layout, err := discover(ctx, cfg)
	if err != nil {
		r.add(Fail, fixTopic, "nothing was changed, since the upstream's servers could not be found")
		return
	}
	var targets []*fixTarget
	add := func(t fixTarget) {
		if !slices.ContainsFunc(targets, func(known *fixTarget) bool { return known.Node == t.Node }) {
			targets = append(targets, &t)
		}
	}
	done := 0
	fixNewTargets := func() {
		round := targets[done:]
		done = len(targets)
		fixAll(ctx, endpoint, round)
		for _, t := range round {
			// Outside a Cluster a replica may have replicas of its own, which only it knows of.
			if t.facts != nil && layout.Kind != topology.Cluster {
				for _, node := range t.facts.replicas() {
					add(fixTarget{Node: node, source: t})
				}
			}
		}
	}
	for _, shard := range layout.Shards {
		add(fixTarget{Node: shard.Node(), isPrimary: true})
	}
	fixNewTargets()

	var source *fixTarget
	if layout.Kind != topology.Cluster {
		source = targets[0]
	}
	for _, shard := range layout.Shards {
		for _, node := range shard.ReplicaNodes() {
			add(fixTarget{Node: node, source: source})
		}
	}
	var down []string
	for _, server := range endpoint.Unlisted(ctx, layout) {
		if server.Down {
			down = append(down, server.Addr)
		} else {
			add(fixTarget{Node: server.Node, source: source})
		}
	}
	for done < len(targets) && len(targets) < maxFixedNodes {
		fixNewTargets()
	}

	names, reports := make([]string, len(targets)), make([]Report, len(targets))
	for i, t := range targets {
		names[i], reports[i] = t.Addr, t.report
	}
	r.merge(names, reports)
	if len(down) > 0 {
		finding := r.add(Warn, fixTopic, "nothing was changed where the server is down")
		finding.Nodes, finding.Fix = down, "run check --fix again once it is up"
	}
	if layout.Kind == topology.Standalone && len(targets) == 1 && source.facts != nil && len(source.facts.info) == 0 {
		r.add(Warn, fixTopic, "replicas may have been missed, since INFO is not available to this login").
			Fix = "run check --fix with each replica as --upstream"
	}
}

func fixAll(ctx context.Context, endpoint *topology.Endpoint, targets []*fixTarget) {
	var visits errgroup.Group
	visits.SetLimit(maxParallelNodes)
	for _, t := range targets {
		visits.Go(func() error {
			if err := endpoint.Visit(ctx, t.Node, t.fix); err != nil {
				level := Warn
				if t.isPrimary {
					level = Fail
				}
				t.report.add(level, fixTopic, "the settings may still be off: %v", err).Fix = "run check --fix again once the server answers"
			}
			return nil
		})
	}
	_ = visits.Wait() // each error has become a finding
}

func (t *fixTarget) fix(ctx context.Context, client *redis.Client) error {
	f, err := gather(ctx, client)
	if err != nil {
		return err
	}
	if t.source != nil && !f.follows(t.source.facts) {
		t.report.add(Warn, fixTopic, "nothing was changed: %s names this address as a replica, but the server there does not hold its data", t.source.Addr).
			Fix = "run check --fix again once it is in sync, or with the replica's own address as --upstream"
		return nil
	}
	t.facts = f
	return t.report.turnLazyfreeOn(ctx, client, f)
}

func (r *Report) turnLazyfreeOn(ctx context.Context, client *redis.Client, f *facts) error {
	off := lazyfree.Names(lazyfree.Off(f.settings))
	switch {
	case len(f.settings) == 0:
		r.add(Fail, fixTopic, "nothing was changed, since CONFIG is denied or renamed").Fix = parametersToSet(lazyfree.Names(lazyfree.Settings()))
		return nil
	case len(off) == 0:
		r.add(OK, fixTopic, "nothing to change: the lazyfree settings are on")
		return nil
	}

	var changed, refused []string
	var refusal, lost error
	for _, name := range off { // one at a time, which is all that Redis 6.2 takes
		err := client.ConfigSet(ctx, name, "yes").Err()
		if noReply(err) {
			lost = err
			break
		}
		if err != nil {
			refused, refusal = append(refused, name), err
		} else {
			changed = append(changed, name)
		}
	}
	if len(refused) > 0 {
		r.add(Fail, fixTopic, "the server refuses CONFIG SET: %v", refusal).Fix = parametersToSet(refused)
	}
	if len(changed) == 0 {
		return lost
	}
	r.add(OK, fixTopic, "changed from no to yes: %s", strings.Join(changed, ", "))
	if err := client.ConfigRewrite(ctx).Err(); err != nil {
		r.add(Warn, fixTopic, "the change is lost at a restart, since CONFIG REWRITE failed: %v", err).Fix = parametersToSet(changed)
	} else {
		r.add(OK, fixTopic, "the change survives a restart: CONFIG REWRITE saved it in the server's config file")
	}
	return lost
}

func parametersToSet(names []string) string {
	return fmt.Sprintf("in redis.conf, or in your provider's parameters, set %s yes", strings.Join(names, " yes, "))
}

// follows reports whether this server is a replica with the data of source, as far as the two tell.
func (f *facts) follows(source *facts) bool {
	if source == nil || f.role() == "master" {
		return false
	}
	own, theirs := f.info["master_replid"], source.info["master_replid"]
	return own == "" || theirs == "" || own == theirs
}

// replicas reads INFO's lines of the form slave0:ip=10.0.0.7,port=6379,state=online.
func (f *facts) replicas() (nodes []topology.Node) {
	for i := 0; f.info[fmt.Sprint("slave", i)] != ""; i++ {
		replica := fields{}
		for pair := range strings.SplitSeq(f.info[fmt.Sprint("slave", i)], ",") {
			name, value, _ := strings.Cut(pair, "=")
			replica[name] = value
		}
		if replica.number("port") > 0 { // a backup tool announces none
			nodes = append(nodes, topology.Node{Network: "tcp", Addr: net.JoinHostPort(replica["ip"], replica["port"])})
		}
	}
	return nodes
}
