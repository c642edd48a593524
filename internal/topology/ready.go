package topology

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/redis/resp"
)

const (
	// readyFor is how long one answer of Ready serves further callers.
	readyFor = 100 * time.Millisecond
	// readyStagger is how long a primary may stay silent before the next is tried too.
	readyStagger = 100 * time.Millisecond
)

type readiness struct {
	unknownCause atomic.Pointer[error] // why the map is not Known

	mu        sync.Mutex // held during a check, so that callers share it
	checked   *Map
	checkedAt time.Time
	result    error
}

func (r *readiness) explain(cause error) { r.unknownCause.Store(&cause) }

// Ready returns nil if clients can be served now. It asks the upstream, so it
// may take as long as the connect timeout; nothing is sent while nobody calls
// it. A Cluster is ready while any of its primaries answers, since taking every
// proxy out of service for one dead shard would cut off the others too.
func (t *Tracker) Ready() error {
	m := t.Current()
	switch {
	case m.Problem != nil:
		return m.Problem
	case !m.Known:
		t.Refresh()
		if cause := t.readiness.unknownCause.Load(); cause != nil {
			return *cause
		}
		return errors.New("the upstream has not answered yet")
	}

	r := &t.readiness
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.checked != m || time.Since(r.checkedAt) > readyFor {
		r.result = t.pingAny(m.Nodes)
		r.checked, r.checkedAt = m, time.Now()
	}
	return r.result
}

// pingAny returns nil as soon as one of the nodes answers.
func (t *Tracker) pingAny(nodes []Node) error {
	ctx, cancel := context.WithTimeout(context.Background(), t.endpoint.Timeout)
	defer cancel()
	results := make(chan error, len(nodes))
	var err error
	for waiting, untried := 0, rand.Perm(len(nodes)); waiting > 0 || len(untried) > 0; {
		var stagger <-chan time.Time
		if len(untried) > 0 {
			node := nodes[untried[0]]
			go func() { results <- t.ping(ctx, node) }()
			waiting++
			untried = untried[1:]
			stagger = time.After(readyStagger)
		}
		select {
		case err = <-results:
			if err == nil {
				return nil
			}
			waiting--
		case <-stagger:
		}
	}
	return err
}

func (t *Tracker) ping(ctx context.Context, node Node) error {
	err := t.endpoint.Visit(ctx, node, func(ctx context.Context, client *redis.Client) error {
		return client.Ping(ctx).Err()
	})
	switch {
	case err == nil || resp.KindOf(err).Rejected(): // clients bring their own logins, so the proxy's does not matter
		return nil
	case ctx.Err() != nil:
		return fmt.Errorf("%s does not answer within %v", node.Addr, t.endpoint.Timeout)
	}
	return fmt.Errorf("%s: %w", node.Addr, err)
}
