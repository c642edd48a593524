package paginate

import (
	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/watch"
)

// To watch a key, Redis compares it with each key that the connection watches already. So the keys
// of a wide read are spread over several links, and their number has a limit.
const (
	maxWatchedKeys = 50_000
	// Each link takes at least minKeysPerLink. On one server there are at most maxWatchLinks.
	minKeysPerLink, maxWatchLinks = 512, 32
	maxKeysPerStep                = 64
)

// readOperands reads the keys or members that a request names, some at a time.
func (s *snapshot) readOperands() error {
	read := s.request.Spec.OperandRead(s.request.Raw, s.request.Args)
	total, most := read.Left(), maxStepCount
	step := func(members [][]byte) ([]resp.Value, error) {
		replies, err := s.step(read.Step(members))
		if err != nil {
			return nil, err
		}
		return replies[0].Items, nil
	}
	switch {
	case read.Key != nil:
		if _, err := s.watchKey(read.Key); err != nil {
			return err
		}
	case total > maxWatchedKeys:
		return errIndivisible
	default:
		keys := keyWalk{snapshot: s, read: read, keysPerLink: max(minKeysPerLink, total/maxWatchLinks+1), current: map[topology.Node]*keyLink{}}
		step, most = keys.step, maxKeysPerStep
	}

	var sum int64
	sums := s.request.Spec.Spread == command.SpreadSplitSum
	for count := firstPace; read.Left() > 0; {
		items, err := step(read.Next(int(count), stepBytes))
		if err != nil {
			return err
		}
		size := 1
		for _, item := range items {
			sum, size = sum+item.Int, size+len(item.Raw)
			if !sums {
				s.write(item.Raw)
			}
		}
		count = min(count.after(size), pace(most))
		if err := s.endStep(); err != nil {
			return err
		}
	}
	s.header = redcon.AppendArray(nil, total)
	if sums {
		s.header = redcon.AppendInt(nil, sum)
	}
	return nil
}

// keyWalk watches and reads many keys, wherever they are.
type keyWalk struct {
	*snapshot
	read        *command.OperandRead
	keysPerLink int
	// current is the link that takes a node's next keys.
	current map[topology.Node]*keyLink
}

type keyLink struct {
	*watch.Link
	watched int
}

// slotKeys is the keys of a step that one request can name, and the place of each in the step.
type slotKeys struct {
	keys   [][]byte
	places []int
}

// step returns an item for each key. For a command that counts keys, the items add up to the count.
func (w *keyWalk) step(keys [][]byte) ([]resp.Value, error) {
	items := make([]resp.Value, len(keys))
	for node, groups := range w.groupByNode(keys) {
		link := w.current[node]
		if link == nil || link.watched >= w.keysPerLink {
			link = &keyLink{Link: w.open(node)}
			w.current[node] = link
		}
		var requests [][]byte
		for _, group := range groups {
			requests = append(requests, watch.Keys(group.keys...), w.read.Step(group.keys))
			link.watched += len(group.keys)
		}
		replies, err := link.AskWithin(w.room()+framingBytes, requests...)
		if err != nil {
			return nil, err
		}
		for i, group := range groups {
			reply := replies[2*i+1]
			items[group.places[0]] = reply
			for j, item := range reply.Items[:min(len(reply.Items), len(group.places))] {
				items[group.places[j]] = item
			}
		}
	}
	return items, nil
}

func (w *keyWalk) groupByNode(keys [][]byte) map[topology.Node][]*slotKeys {
	router := w.task.Router()
	byNode, bySlot := map[topology.Node][]*slotKeys{}, map[int]*slotKeys{}
	for place, key := range keys {
		slot := 0
		if router.OnCluster() {
			slot = topology.Slot(key)
		}
		group := bySlot[slot]
		if group == nil {
			node := router.NodeOf(slot)
			group = &slotKeys{}
			bySlot[slot], byNode[node] = group, append(byNode[node], group)
		}
		group.keys, group.places = append(group.keys, key), append(group.places, place)
	}
	return byNode
}
