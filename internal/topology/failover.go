package topology

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/redis/resp"
)

// forgetAfter is how long the last answer of a silent sentinel can win over a majority with a
// lower epoch. Epochs start again when sentinels are set up anew, so an old answer must not win
// for ever.
const forgetAfter = 10 * time.Second

// ballot holds the latest answer of each sentinel.
type ballot []vote

type vote struct {
	sentinelAnswer           // primary and epoch outlast an error
	heardAt        time.Time // when it last named a primary
	// changedAt is when it last named another primary. That breaks ties between sentinels that do
	// not give their epoch.
	changedAt time.Time
}

func (b ballot) record(sentinel int, o sentinelAnswer, now time.Time) {
	v := &b[sentinel]
	if o.err != nil {
		v.err = o.err
		return
	}
	if !v.heardAt.IsZero() && v.primary != o.primary {
		v.changedAt = now
	}
	v.sentinelAnswer, v.heardAt = o, now
}

// winner returns the primary of the latest failover that any sentinel knows of.
func (b ballot) winner(now time.Time) (Node, error) {
	var errs []error
	for _, v := range b {
		if v.err != nil {
			errs = append(errs, v.err)
		}
	}
	majorityAnswers := 2*len(errs) < len(b)
	var best *vote
	for i := range b {
		v := &b[i]
		isStale := v.err != nil && majorityAnswers && now.Sub(v.heardAt) > forgetAfter
		if v.heardAt.IsZero() || isStale {
			continue
		}
		if best == nil || v.epoch > best.epoch || v.epoch == best.epoch && v.changedAt.After(best.changedAt) {
			best = v
		}
	}
	if best == nil {
		return Node{}, errors.Join(append([]error{errNoPrimary}, errs...)...)
	}
	return best.primary, nil
}

// settled reports whether there are enough answers to act on: a majority has named a primary, or
// every sentinel has answered or failed.
func (b ballot) settled() bool {
	named, failed := 0, 0
	for _, v := range b {
		if !v.heardAt.IsZero() {
			named++
		} else if v.err != nil {
			failed++
		}
	}
	return 2*named > len(b) || named+failed == len(b)
}

var errNoPrimary = errors.New("no sentinel names the primary")

// election gathers the answers of all sentinels as they come.
type election struct {
	watches []*sentinelWatch
	news    signal
	running sync.WaitGroup

	mu     sync.Mutex
	ballot ballot
}

// startElection watches the sentinels until ctx ends; then wait for running.
func startElection(ctx context.Context, e *Endpoint, log *zap.Logger) *election {
	el := &election{news: newSignal(), ballot: make(ballot, len(e.Address.Sentinels))}
	for i, addr := range e.Address.Sentinels {
		watch := &sentinelWatch{
			endpoint: e.sentinels, node: Node{Network: "tcp", Addr: addr}, name: e.Address.MasterName,
			askNow: newSignal(), log: log.With(zap.String("sentinel", addr)),
		}
		el.watches = append(el.watches, watch)
		el.running.Go(func() {
			watch.run(ctx, func(o sentinelAnswer) {
				el.mu.Lock()
				defer el.mu.Unlock()
				el.ballot.record(i, o, time.Now())
				el.news.raise()
			})
		})
	}
	return el
}

func (el *election) snapshot() ballot {
	el.mu.Lock()
	defer el.mu.Unlock()
	return slices.Clone(el.ballot)
}

// settle waits for the first usable result. One sentinel alone may have missed a failover, so the
// others get a short time to answer too.
func (el *election) settle(ctx context.Context) {
	const waitForOthers = 250 * time.Millisecond
	var deadline <-chan time.Time
	for {
		b := el.snapshot()
		if b.settled() {
			return
		}
		if _, err := b.winner(time.Now()); err == nil && deadline == nil {
			deadline = time.After(waitForOthers)
		}
		select {
		case <-el.news:
		case <-deadline:
			return
		case <-ctx.Done():
			return
		}
	}
}

// confirm checks that a node calls itself a primary, and returns its replicas.
func (e *Endpoint) confirm(ctx context.Context, node Node) (replicas []Node, err error) {
	err = e.Visit(ctx, node, func(ctx context.Context, client *redis.Client) error {
		isPrimary, following, err := askRole(ctx, client)
		if err == nil && !isPrimary {
			return errors.New("it says that it is a replica")
		}
		replicas = following
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("the sentinels name %s as the primary: %w", node.Addr, err)
	}
	return replicas, nil
}

// sentinelFollower turns the sentinels' choice into maps.
type sentinelFollower struct {
	*Tracker
	backoff     Backoff
	failures    failureLog
	loginLogged bool
}

func (t *Tracker) followSentinels(ctx context.Context) {
	el := startElection(ctx, t.endpoint, t.log)
	defer el.running.Wait()
	el.running.Go(func() {
		for t.refresh.pause(ctx, onRefreshOnly) {
			for _, watch := range el.watches {
				watch.askNow.raise()
			}
		}
	})
	el.settle(ctx)
	f := sentinelFollower{Tracker: t, failures: failureLog{log: t.log}}
	for Sleep(ctx, f.follow(ctx, el.snapshot()), el.news) {
	}
}

// follow acts on a ballot, and returns when to do so again if no news comes.
func (f *sentinelFollower) follow(ctx context.Context, b ballot) time.Duration {
	primary, err := b.winner(time.Now())
	if err != nil {
		f.readiness.explain(err)
		return onRefreshOnly
	}
	if current := f.Current(); current.Known && current.Nodes[0] == primary {
		return onRefreshOnly
	}

	// A write to the old primary would now be lost, so clients are held from here on.
	f.publish(&Map{Nodes: []Node{primary}})
	switch _, err = f.endpoint.confirm(ctx, primary); {
	case ctx.Err() != nil:
		return 0
	case resp.KindOf(err).Rejected():
		if !f.loginLogged {
			f.loginLogged = true
			f.log.Warn("cannot log in to confirm the primary's role, so the sentinels are taken at their word; "+
				"put a login in the upstream address", zap.Error(err))
		}
	case err != nil:
		f.readiness.explain(err)
		f.failures.report("the primary is unconfirmed, and commands are held", err)
		return f.backoff.Next()
	}
	f.backoff.Reset()
	f.failures = failureLog{log: f.log}
	f.publish(&Map{Known: true, Nodes: []Node{primary}})
	f.log.Info("following the sentinels' primary", zap.String("primary", primary.Addr))
	return onRefreshOnly
}
