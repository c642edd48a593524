package topology

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/redis/resp"
)

// commandsInterval is how often COMMAND is read again, for modules loaded since.
const commandsInterval = time.Minute

// inspection is what the server at the configured address turned out to be.
type inspection struct {
	mode       string
	view       *clusterView // of a Cluster node
	masterName string       // of a sentinel
}

// inspect may return a mode along with an error.
func inspect(ctx context.Context, client *redis.Client, seed Node) (found inspection, err error) {
	found.mode, err = askMode(ctx, client)
	switch found.mode {
	case modeCluster:
		found.view, err = askView(ctx, client, seed)
	case modeSentinel:
		found.masterName = askMasterName(ctx, client)
	}
	return found, err
}

// seedFollower follows an upstream that is given as one server's address.
type seedFollower struct {
	*Tracker
	backoff  Backoff
	failures failureLog
	// loginLogged is set once it has been logged that the proxy cannot log in.
	loginLogged bool
}

func (t *Tracker) followSeed(ctx context.Context) {
	f := seedFollower{Tracker: t, failures: failureLog{log: t.log.With(zap.Stringer("upstream", t.endpoint.Address))}}
	for t.refresh.pause(ctx, f.look(ctx)) {
	}
}

// look finds out what the seed is, and returns when to look again. If it is a
// Cluster node, look follows the Cluster for as long as that is one.
func (f *seedFollower) look(ctx context.Context) time.Duration {
	seed := f.endpoint.seed()
	var found inspection
	err := f.visitSeed(ctx, func(ctx context.Context, client *redis.Client) (err error) {
		found, err = inspect(ctx, client, seed)
		return err
	})
	switch {
	case ctx.Err() != nil:
		return 0
	case err != nil && (!resp.IsReply(err) || found.mode == modeCluster && !resp.KindOf(err).Rejected()):
		f.reportedMode.Store(nil) // what comes up next may be another kind of server
		f.failures.report("the upstream does not answer", err)
		f.readiness.explain(fmt.Errorf("%s: %w", seed.Addr, err))
		if current := f.Current(); current.Known && !current.Cluster && current.Problem == nil {
			return onRefreshOnly
		}
		return f.backoff.Next()
	}
	f.failures.recovered("the upstream answers")
	f.backoff.Reset()
	if reported := f.reportedMode.Load(); reported != nil && found.mode == "" {
		found.mode = *reported
	}

	next := &Map{Known: true, Nodes: []Node{seed}}
	switch {
	case found.view != nil:
		f.followCluster(ctx, found.view)
		return 0
	case found.mode == modeCluster:
		next.Problem = clusterDenied(seed, err)
	case found.mode == modeSentinel:
		next.Problem = sentinelAsServer(seed, found.masterName)
	case resp.KindOf(err).Rejected():
		f.logLoginFailure(err)
	}
	changed := f.publish(next)
	if next.Problem == nil {
		return onRefreshOnly
	}
	if changed {
		f.log.Error("the upstream cannot be served", zap.Error(next.Problem), zap.NamedError("reply", err))
	}
	return jitter(pollInterval)
}

// visitSeed keeps Map.Silent true for as long as a seed that has never answered holds connections open.
func (f *seedFollower) visitSeed(ctx context.Context, ask func(context.Context, *redis.Client) error) error {
	seed := f.endpoint.seed()
	if f.Current().Known {
		return f.endpoint.Visit(ctx, seed, ask)
	}
	endpoint, accepted, visited := *f.endpoint, newSignal(), make(chan error)
	endpoint.accepted = accepted.raise
	go func() { visited <- endpoint.Visit(ctx, seed, ask) }()
	var err error
	wasAccepted := true
	select {
	case err = <-visited:
		wasAccepted = len(accepted) > 0
	case <-accepted:
		f.publish(&Map{Silent: true, Nodes: []Node{seed}})
		err = <-visited
	}
	// After an answer Silent stays set until the caller publishes the first known map.
	// Clearing it here would make the waiting clients give up a moment too soon.
	netErr, isNetErr := errors.AsType[net.Error](err)
	heldOpen := err == nil || resp.IsReply(err) || isNetErr && netErr.Timeout()
	f.publish(&Map{Silent: wasAccepted && heldOpen, Nodes: []Node{seed}})
	return err
}

func (f *seedFollower) logLoginFailure(err error) {
	switch {
	case f.loginLogged:
	case f.endpoint.Address.Password == "":
		f.log.Info("the upstream needs a password and its address holds none, so it is taken for a standalone server; " +
			"a Cluster needs a login in the address, as in redis://user:password@host:port")
	default:
		f.log.Error("the upstream rejects the login in its address, so it is taken for a standalone server", zap.Error(err))
	}
	f.loginLogged = true
}

// followCluster returns when ctx ends or the Cluster is gone.
func (f *seedFollower) followCluster(ctx context.Context, first *clusterView) {
	surveyor := newSurveyor(f.endpoint, first)
	defer surveyor.close()
	var commands commandsCache
	for {
		err := surveyor.survey(ctx)
		if ctx.Err() != nil || errors.Is(err, errNotCluster) {
			return
		}
		if err != nil {
			f.failures.report("no node of the Cluster gives its slots; the last map stays in force", err)
		} else {
			f.failures.recovered("the Cluster answers")
			if err := commands.update(ctx, f.endpoint, surveyor.view.source); err != nil && ctx.Err() == nil {
				f.log.Warn("cannot read COMMAND, so commands that respguard does not know may take a redirect", zap.Error(err))
			}
		}
		keyless, inDoubt := surveyor.keyless()
		f.publishCluster(surveyor.view, keyless, commands.table)
		wait := jitter(pollInterval)
		if inDoubt {
			wait = slowNodeWait
		}
		if !f.refresh.pause(ctx, wait) {
			return
		}
	}
}

func (f *seedFollower) publishCluster(view *clusterView, keyless int, commands *Commands) {
	before := f.Current()
	next := NewClusterMap(view.primaries(), func(slot int) int { return int(view.owners[slot]) })
	next.Keyless, next.commands = keyless, commands
	if !f.publish(next) || before.Cluster && slices.Equal(before.Nodes, next.Nodes) {
		return // a reshard would log a line for every slot
	}
	addrs := make([]string, len(next.Nodes))
	for i, node := range next.Nodes {
		addrs[i] = node.Addr
	}
	f.log.Info("following a Cluster", zap.Strings("primaries", addrs))
}

// commandsCache keeps one pointer for as long as the output of COMMAND stays the same.
type commandsCache struct {
	table *Commands
	due   time.Time
}

// update returns only the error that starts a time without a table.
func (c *commandsCache) update(ctx context.Context, endpoint *Endpoint, node Node) error {
	if time.Now().Before(c.due) {
		return nil
	}
	isFirst := c.due.IsZero()
	c.due = time.Now().Add(commandsInterval)
	err := endpoint.Visit(ctx, node, func(ctx context.Context, client *redis.Client) error {
		table, err := LoadCommands(ctx, client)
		if err == nil && !reflect.DeepEqual(table, c.table) {
			c.table = table
		}
		return err
	})
	if isFirst {
		return err
	}
	return nil
}
