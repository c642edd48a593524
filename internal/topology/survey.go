package topology

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/redis/resp"
)

const (
	// surveySize is how many nodes are asked at once.
	surveySize = 3
	// slowNodeWait is how long a slow node is waited for: before others are
	// asked too, or after another has answered.
	slowNodeWait = 100 * time.Millisecond
	// silentAfter is how long a node may leave questions unanswered before commands without keys
	// go to another.
	silentAfter = 500 * time.Millisecond
	// acceptOlderAfter is how long the nodes must keep giving a view older than the one in force
	// before it is accepted. Gossip catches up well within it.
	acceptOlderAfter = 10 * time.Second
)

// errNotCluster means that no node of the Cluster answers, and that the seed
// has become some other kind of server.
var errNotCluster = errors.New("the seed is no longer a Cluster node")

// surveyor keeps the newest view of a Cluster by asking a few nodes at a time.
type surveyor struct {
	endpoint    *Endpoint
	view        *clusterView
	confirmedAt time.Time // when a node last gave a view at least as new

	mu              sync.Mutex
	idle            map[Node]*redis.Client // connections kept between surveys
	busy            map[Node]*redis.Client // nodes that have yet to answer; they are not asked again
	unansweredSince map[Node]time.Time     // when each node was first asked since its last answer
	asks            sync.WaitGroup
}

type surveyAnswer struct {
	node Node
	view *clusterView
	err  error
}

func newSurveyor(endpoint *Endpoint, first *clusterView) *surveyor {
	return &surveyor{
		endpoint: endpoint, view: first, confirmedAt: time.Now(),
		idle: map[Node]*redis.Client{}, busy: map[Node]*redis.Client{}, unansweredSince: map[Node]time.Time{},
	}
}

// survey brings s.view up to date. On an error the view stays as it was.
func (s *surveyor) survey(ctx context.Context) error {
	candidates := s.candidates()
	answers := make(chan surveyAnswer, len(candidates))
	waiting := 0
	askMore := func(n int) {
		for ; n > 0 && len(candidates) > 0; candidates = candidates[1:] {
			if s.ask(ctx, candidates[0], answers) {
				n--
				waiting++
			}
		}
	}
	askMore(surveySize)
	timer := time.NewTimer(slowNodeWait)
	defer timer.Stop()

	var newest *clusterView
	var seed surveyAnswer
	failure := errors.New("no node answers")
	for waiting > 0 {
		select {
		case answer := <-answers:
			waiting--
			if answer.node == s.endpoint.seed() {
				seed = answer
			}
			switch {
			case answer.err != nil:
				failure = answer.err
				askMore(1)
			case !answer.view.sameCluster(s.view):
				askMore(1)
			case newest == nil:
				newest = answer.view
				timer.Reset(slowNodeWait)
			case answer.view.progress > newest.progress:
				newest = answer.view
			}
		case <-timer.C:
			if newest != nil {
				waiting = 0
				break
			}
			askMore(surveySize)
			timer.Reset(slowNodeWait)
		case <-ctx.Done():
			return ctx.Err()
		}
	}

	switch {
	case newest != nil:
		if newest.progress >= s.view.progress || time.Since(s.confirmedAt) > acceptOlderAfter {
			s.adopt(newest)
		}
	case seed.view != nil: // the Cluster has been built anew, or has no slots yet
		s.adopt(seed.view)
	case resp.KindOf(seed.err) == resp.UnknownCommand:
		return errNotCluster
	default:
		return failure
	}
	return nil
}

func (s *surveyor) adopt(view *clusterView) {
	s.view, s.confirmedAt = view, time.Now()
	known := s.candidates()
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.unansweredSince, func(node Node, _ time.Time) bool { return !slices.Contains(known, node) })
	for node, client := range s.idle {
		if !slices.Contains(known, node) {
			_ = client.Close()
			delete(s.idle, node)
		}
	}
}

// keyless returns the index of the first primary that has not stopped answering, or else 0.
// inDoubt says that a question to it is still unanswered.
func (s *surveyor) keyless() (index int, inDoubt bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, shard := range s.view.shards {
		if since, waiting := s.unansweredSince[shard.primary]; !waiting || time.Since(since) < silentAfter {
			return i, waiting
		}
	}
	return 0, false
}

// candidates lists whom to ask, best first: the primaries that keyless depends
// on, then the others, which hear of a moved slot before replicas do. The seed
// comes last, for when every address has changed.
func (s *surveyor) candidates() []Node {
	var primaries, replicas []Node
	for _, shard := range s.view.shards {
		primaries, replicas = append(primaries, shard.primary), append(replicas, shard.replicas...)
	}
	keyless, _ := s.keyless()
	for _, nodes := range [][]Node{primaries[min(keyless+1, len(primaries)):], replicas} {
		rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	}
	nodes := slices.Concat(primaries, replicas)
	if seed := s.endpoint.seed(); !slices.Contains(nodes, seed) {
		nodes = append(nodes, seed)
	}
	return nodes
}

// ask starts to ask one node, unless it still owes an earlier answer.
func (s *surveyor) ask(ctx context.Context, node Node, answers chan<- surveyAnswer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.busy[node] != nil {
		return false
	}
	client := s.idle[node]
	if client == nil {
		client = s.endpoint.Client(node)
	}
	delete(s.idle, node)
	s.busy[node] = client
	if s.unansweredSince[node].IsZero() {
		s.unansweredSince[node] = time.Now()
	}
	s.asks.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, s.endpoint.Timeout)
		defer cancel()
		view, err := askView(ctx, client, node)
		s.mu.Lock()
		defer s.mu.Unlock()
		if err == nil && s.busy[node] != nil {
			s.idle[node] = client
		} else {
			_ = client.Close()
		}
		delete(s.busy, node)
		if err == nil {
			delete(s.unansweredSince, node)
		}
		answers <- surveyAnswer{node: node, view: view, err: err}
	})
	return true
}

// close ends every connection and waits for the questions under way.
func (s *surveyor) close() {
	s.mu.Lock()
	for _, clients := range []map[Node]*redis.Client{s.idle, s.busy} {
		for _, client := range clients {
			_ = client.Close()
		}
		clear(clients)
	}
	s.mu.Unlock()
	s.asks.Wait()
}
