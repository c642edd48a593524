package slow

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/upstream"
)

const (
	// roundInterval is the least time between two rounds, unless a client or memory waits for one.
	roundInterval = 100 * time.Millisecond
	// urgentRounds is how many rounds a second, and at once, clients can bring forward.
	urgentRounds = 10
	// retryInterval follows a round that could not read the log. Calls wait up to retryTime for one that can.
	retryInterval, retryTime = 500 * time.Millisecond, 5 * time.Second
	// lostTime is how long after its link has closed a command may yet begin to run.
	lostTime = time.Second
	// idleTime is how long the connection stays open with nothing to ask.
	idleTime = 15 * time.Second

	// Copies of more than fullQueueBytes bring the next round forward. Past twice that, calls are left out.
	fullQueueBytes = 16 << 20
)

// queue is what the loops have handed over for the next round.
type queue struct {
	calls  []*call
	bytes  int
	logins []upstream.Login
	// urgent is set if the round must not wait for roundInterval.
	urgent bool
	// skipOld is set if the entries that are in the log already are no hits.
	skipOld    bool
	afterRound []func()
}

// node watches one server, in rounds: each reads the new entries of its log and reports them.
type node struct {
	watcher *Watcher
	at      topology.Node
	wake    chan struct{}
	hurry   chan struct{}

	// Watcher.mu guards these.
	queue      queue
	urgentRate *rate.Limiter
	roundTrip  time.Duration
	unreadable bool // the last round has failed

	// The rest belongs to the node's goroutine.
	reader          reader
	matcher         matcher
	transactions    transactions
	kept            queue // the calls that the next round may still need, and their logins
	checkedSettings bool
}

func newNode(w *Watcher, at topology.Node) *node {
	n := &node{
		watcher: w, at: at, wake: make(chan struct{}, 1), hurry: make(chan struct{}, 1),
		urgentRate: rate.NewLimiter(urgentRounds, urgentRounds),
		reader:     reader{endpoint: w.endpoint, at: at, deniedLogins: map[upstream.Login]time.Time{}},
	}
	n.skipOldEntries()
	return n
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// skipOldEntries asks for a round that notes where the log ends. It needs Watcher.mu.
func (n *node) skipOldEntries() {
	n.queue.skipOld = true
	signal(n.wake)
}

// add asks for a round, and gives it a call unless that is nil. It needs Watcher.mu.
func (n *node) add(c *call, login upstream.Login) {
	q := &n.queue
	if c != nil && q.bytes <= 2*fullQueueBytes {
		q.calls, q.bytes = append(q.calls, c), q.bytes+c.memory()
	}
	q.addLogin(login)
	if q.bytes > fullQueueBytes && !n.unreadable {
		signal(n.hurry)
	}
	signal(n.wake)
}

func (q *queue) addLogin(login upstream.Login) {
	if login.Kind == upstream.Authenticated && len(q.logins) < maxDeniedLogins && !slices.Contains(q.logins, login) {
		q.logins = append(q.logins, login)
	}
}

// hurryFor brings the next round forward for a call, unless the distance to Redis explains its wait
// or too many rounds have been. It reports whether it has, and needs Watcher.mu.
func (n *node) hurryFor(c *call, maxTime time.Duration) bool {
	if n.unreadable || c.waited() < maxTime+n.roundTrip || !n.queue.urgent && !n.urgentRate.AllowN(c.noted, 1) {
		return false
	}
	n.queue.urgent = true
	signal(n.hurry)
	return true
}

func (n *node) run(ctx context.Context) {
	defer n.reader.close()
	for {
		select {
		case <-n.wake:
		default:
			if !n.awaitWork(ctx) {
				return
			}
		}
		if !topology.Sleep(ctx, n.round(ctx), n.hurry) {
			return
		}
	}
}

// awaitWork reports whether there is more to do. Meanwhile it lets go of what an idle node does not need.
func (n *node) awaitWork(ctx context.Context) bool {
	for {
		select {
		case <-n.wake:
			return true
		case <-ctx.Done():
			return false
		case <-time.After(idleTime):
		}
		n.reader.close()
		n.matcher.links, n.transactions.recent = nil, nil
		if n.watcher.forgetIfGone(n) {
			return false
		}
	}
}

// round returns how long to wait before the next.
func (n *node) round(ctx context.Context) (pause time.Duration) {
	w := n.watcher
	w.mu.Lock()
	q := n.queue
	n.queue = queue{}
	select {
	case <-n.hurry:
	default:
	}
	w.mu.Unlock()

	q.calls = append(n.kept.calls, q.calls...)
	for _, login := range n.kept.logins {
		q.addLogin(login)
	}
	n.kept = queue{logins: q.logins}
	err := n.consult(ctx, &q)

	w.mu.Lock()
	n.roundTrip, n.unreadable = n.reader.roundTrip, err != nil
	w.mu.Unlock()
	for _, done := range q.afterRound {
		done()
	}
	if len(n.kept.calls) > 0 || err == nil && len(n.transactions.waiting) > 0 || resp.KindOf(err) == resp.Busy {
		signal(n.wake)
	} else {
		n.kept.logins = nil
	}
	if err != nil && !errors.Is(err, errDenied) {
		return retryInterval
	}
	return roundInterval
}

// consult reads the log, reports its new entries, and keeps the calls that may show up in later ones.
func (n *node) consult(ctx context.Context, q *queue) error {
	w, began := n.watcher, time.Now()
	if q.skipOld {
		n.reader.skipUntil(began)
		n.checkedSettings = false
	}
	entries, err := n.reader.newEntries(ctx, q.logins)
	if err != nil {
		n.keepForRetry(q.calls, err)
		return err
	}
	maxTime := w.settings.Load().maxTime
	n.checkSettings(ctx, maxTime)
	if q.skipOld && len(q.calls) == 0 {
		defer n.reader.close()
		n.transactions.counters = n.reader.execCounters(ctx)
		for _, e := range entries {
			e.mayBeOld = true // whatever the server's clock says
		}
	}

	n.transactions.await(q.calls)
	var counters *execCounters
	if n.transactions.needCounters() {
		counters = n.reader.execCounters(ctx)
	}
	// A command can be in the log before its reply has come, or while that is being passed on.
	var later []*call
	if counters != nil || slices.ContainsFunc(entries, func(e *entry) bool { return e.duration > maxTime }) {
		pending := w.callsInFlight(ctx, n.at)
		w.mu.Lock()
		later = slices.Concat(n.queue.calls, pending)
		w.mu.Unlock()
	}

	stalls := n.matcher.match(entries, slices.Concat(q.calls, later), maxTime, func(ids []int64) map[int64]string { return n.reader.addresses(ctx, ids) })
	n.transactions.note(entries, stalls)
	stalls = append(stalls, n.transactions.judge(&n.matcher, counters, later, maxTime)...)
	n.report(stalls)
	n.kept.calls = slices.DeleteFunc(q.calls, func(c *call) bool { return c.outcome != lost || began.Sub(c.noted) > lostTime })
	return nil
}

func (n *node) report(stalls []stall) {
	shard := ""
	if n.watcher.tracker.Current().Cluster {
		shard = n.at.Addr
	}
	for i := range stalls {
		n.watcher.reporter.report(&stalls[i], shard)
	}
}

// keepForRetry follows a failed read. It keeps the newest calls, unless a retry is of no use.
func (n *node) keepForRetry(calls []*call, err error) {
	denied, bytes := errors.Is(err, errDenied), 0
	if denied && (len(calls) > 0 || n.reader.ownLogin().Kind != upstream.Anonymous) {
		n.watcher.warnDenied.Do(func() {
			n.watcher.log.Warn("the rule slow cannot read SLOWLOG: give the upstream address a user who may run SLOWLOG GET",
				zap.String("upstream", n.at.Addr), zap.String("reply", keyname.Text(n.reader.denial.Error())))
		})
	}
	for i, c := range slices.Backward(calls) {
		bytes += c.memory()
		if denied || bytes > 2*fullQueueBytes || time.Since(c.noted) > retryTime {
			// Their entries would pass for those of other clients.
			n.reader.skipUntil(c.noted)
			calls = slices.Clone(calls[i+1:])
			break
		}
	}
	n.kept.calls = calls
}

func (n *node) checkSettings(ctx context.Context, maxTime time.Duration) {
	if n.checkedSettings {
		return
	}
	n.checkedSettings = true
	if name, value := n.reader.hidingSetting(ctx, maxTime); name != "" {
		n.watcher.warnOff.Do(func() {
			n.watcher.log.Warn("the rule slow misses commands, since a setting of Redis keeps them out of SLOWLOG",
				zap.String("upstream", n.at.Addr), zap.String("setting", name), zap.String("value", keyname.Text(value)))
		})
	}
}
