package topology

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/redis/resp"
)

// sentinelAnswer is one sentinel's answer to where the primary is.
type sentinelAnswer struct {
	primary Node
	epoch   uint64 // of the failover that chose it
	err     error
}

// askSentinel asks one sentinel about the master called name.
func askSentinel(ctx context.Context, client *redis.Client, name string) sentinelAnswer {
	pipe := client.Pipeline()
	// While it leads a failover, a sentinel has the new address only in its reply to
	// GET-MASTER-ADDR-BY-NAME. Asked last, that is never older than the epoch.
	master := pipe.Do(ctx, "SENTINEL", "MASTER", name)
	addr := pipe.Do(ctx, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", name)
	_, err := pipe.Exec(ctx)
	host, port := item[string](addr.Val(), 0), item[string](addr.Val(), 1)
	switch {
	case host != "":
		epoch, _ := strconv.ParseUint(field[string](master.Val(), "config-epoch"), 10, 64)
		return sentinelAnswer{primary: tcpNode(host, port), epoch: epoch}
	case errors.Is(addr.Err(), redis.Nil) || err == nil:
		err = fmt.Errorf("it watches no master named %q", name)
		if other := askMasterName(ctx, client); other != "" {
			err = fmt.Errorf("%w, but one named %q", err, other)
		}
	case resp.KindOf(err) == resp.UnknownCommand:
		err = errors.New("it is not a sentinel: give a server's address as redis://host:port")
	case resp.KindOf(err).Rejected():
		err = fmt.Errorf("%w (the login for sentinels is set by sentinel.username and sentinel.password)", err)
	}
	return sentinelAnswer{err: err}
}

// sentinelWatch keeps up with one sentinel, on its own so that a frozen
// sentinel delays no news from the others.
type sentinelWatch struct {
	endpoint *Endpoint
	node     Node
	name     string
	askNow   signal
	log      *zap.Logger
}

// run calls tell with each answer until ctx ends.
func (w *sentinelWatch) run(ctx context.Context, tell func(sentinelAnswer)) {
	var backoff Backoff
	failures := failureLog{log: w.log}
	for {
		err := w.poll(ctx, func(o sentinelAnswer) {
			backoff.Reset()
			failures.recovered("a sentinel names the primary again")
			tell(o)
		})
		if ctx.Err() != nil {
			return
		}
		failures.report("a sentinel does not name the primary", err)
		tell(sentinelAnswer{err: fmt.Errorf("sentinel %s: %w", w.node.Addr, err)})
		if !w.askNow.pause(ctx, backoff.Next()) {
			return
		}
	}
}

// poll connects, and asks at each announcement and at intervals, until that fails.
func (w *sentinelWatch) poll(ctx context.Context, tell func(sentinelAnswer)) error {
	ctx, cancel := context.WithCancel(ctx)
	client := w.endpoint.Client(w.node)
	var listener sync.WaitGroup
	defer listener.Wait()
	defer closeWith(ctx, client)()
	defer cancel()
	for listening := false; ; listening = true {
		o := askSentinel(ctx, client, w.name)
		if o.err != nil {
			return o.err
		}
		tell(o)
		if !listening {
			listener.Go(func() { w.listen(ctx, client) })
		}
		if !w.askNow.pause(ctx, jitter(pollInterval)) {
			return ctx.Err()
		}
	}
}

// listen subscribes to a sentinel's announcements, and has poll ask again after each. An
// announcement itself is not enough, since it has no epoch.
func (w *sentinelWatch) listen(ctx context.Context, client *redis.Client) {
	events := client.Subscribe(ctx)
	defer func() { _ = events.Close() }()
	defer context.AfterFunc(ctx, func() { _ = events.Close() })()
	// The leader of a failover announces the promotion first, and the switch only once
	// the other replicas have followed. An ACL may allow one channel and not the other.
	for _, channel := range []string{"+switch-master", "+promoted-slave"} {
		_ = events.Subscribe(ctx, channel) // after a failure, Receive subscribes again
	}
	for {
		event, err := events.Receive(ctx)
		switch message, isMessage := event.(*redis.Message); {
		case resp.IsReply(err):
			w.log.Warn("a sentinel denies a subscription, so a failover may be noticed up to a second later", zap.Error(err))
			fallthrough
		case err != nil:
			if !Sleep(ctx, jitter(pollInterval), nil) {
				return
			}
		case !isMessage || strings.Contains(message.Payload, w.name+" "):
			w.askNow.raise() // also on subscribing, since an announcement may have been missed
		}
	}
}
