package paginate

import (
	"errors"
	"slices"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/redirect"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/watch"
)

const (
	// maxTries is how often a read is begun before it is refused because its keys change.
	maxTries = 3
	// mapDelay is the time given to the map of a Cluster's nodes to follow a slot that has moved.
	mapDelay = 100 * time.Millisecond
	// framingBytes is what a step's replies may take beside their part of the body.
	framingBytes = 64 << 10
)

// snapshot is one try at reading keys that must not change meanwhile. Each key is watched before
// it is read, and the watches end after the last step. If none has fired, all steps saw one state.
type snapshot struct {
	*walk
	// at is where the request's first key is.
	at    *redirect.Location
	links []*watch.Link
	// reader takes the steps on a single key. See step.
	reader *watch.Link
	key    []byte
}

// takeSnapshot calls read until its keys have stayed as they were.
func (w *walk) takeSnapshot(read func(*snapshot) error) error {
	t, r := w.task, w.request
	at := redirect.Locate(t, r.Args[1])
	for tries := 1; ; {
		err := (&snapshot{walk: w, at: &at}).try(read)
		failure, fromRedis := errors.AsType[*task.ReplyError](err)
		switch {
		case !fromRedis || !failure.IsRedirect():
		case r.Is(command.SingleKey) && at.Follow(t, failure.Reply.Raw, failure.From):
			w.discard()
			continue
		default:
			t.Env().Topology.Refresh()
			t.Sleep(mapDelay)
			t.FollowMap()
			err = errChanged
		}
		if !errors.Is(err, errChanged) || tries == maxTries {
			return err
		}
		w.discard()
		tries++
	}
}

func (s *snapshot) try(read func(*snapshot) error) error {
	defer func() {
		for _, link := range s.links {
			link.Release()
		}
	}()
	outcome := read(s)
	if outcome != nil && !errors.Is(outcome, errChanged) {
		return outcome
	}
	for _, link := range s.links { // also after a change, so that the links can be used again
		changed, err := link.Changed()
		if err != nil {
			return err
		}
		if changed {
			outcome = errChanged
		}
	}
	return outcome
}

func (s *snapshot) open(node topology.Node) *watch.Link {
	s.links = append(s.links, watch.Open(s.task, node, s.at.Asking))
	return s.links[len(s.links)-1]
}

// watchKey prepares for steps on one key, and returns the replies to probes of it.
func (s *snapshot) watchKey(key []byte, probes ...[]byte) ([]resp.Value, error) {
	node := s.at.Node()
	if _, err := s.open(node).Ask(watch.Keys(key)); err != nil {
		return nil, err
	}
	s.key, s.reader = key, s.open(node)
	return s.step(probes...)
}

// step sends requests for the watched key. A watch can be asked only once, so a second one, renewed
// with each step, ends the try soon after a change. The first covers the gaps between those.
func (s *snapshot) step(requests ...[]byte) ([]resp.Value, error) {
	renewal := [][]byte{watch.Multi, watch.Exec, watch.Keys(s.key)}
	replies, err := s.reader.AskWithin(s.room()+framingBytes, slices.Concat(requests, renewal)...)
	if err != nil {
		return nil, err
	}
	if exec := replies[len(requests)+1]; exec.Null {
		return nil, errChanged
	}
	return replies[:len(requests)], nil
}
