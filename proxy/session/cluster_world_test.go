package session

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/topology"
)

// toyCluster is two nodes whose slots can be moved a key at a time. Each key
// holds the list of what was written to it, so a write out of order cannot hide.
type toyCluster struct {
	nodes []topology.Node
	owner map[int]int // by slot; 0 unless it has moved
	// migrating holds the slots that are on their way to the node that does not own them.
	migrating map[int]bool
	keys      map[string]*toyKey
}

type toyKey struct {
	node   int
	writes []string
}

func newToyCluster() *toyCluster {
	return &toyCluster{
		nodes: []topology.Node{{Network: "tcp", Addr: "redis:1"}, {Network: "tcp", Addr: "redis:2"}},
		owner: map[int]int{}, migrating: map[int]bool{}, keys: map[string]*toyKey{},
	}
}

func (c *toyCluster) routes() *topology.Map {
	return topology.NewClusterMap(c.nodes, func(slot int) int { return c.owner[slot] })
}

// step takes a slot's migration on: it begins, moves one key, or ends once none is left.
func (c *toyCluster) step(slot, choice int) {
	source := c.owner[slot]
	left := slices.DeleteFunc(slices.Sorted(maps.Keys(c.keys)), func(key string) bool {
		return topology.Slot([]byte(key)) != slot || c.keys[key].node != source
	})
	switch {
	case !c.migrating[slot]:
		c.migrating[slot] = true
	case len(left) > 0:
		c.keys[left[choice%len(left)]].node = 1 - source
	default:
		c.owner[slot], c.migrating[slot] = 1-source, false
	}
}

// toyConn is one connection to a node. It answers as Redis 6.2 does, which gives
// ASK where later versions give TRYAGAIN for keys on both sides of a migration.
type toyConn struct {
	cluster        *toyCluster
	node           int
	asking         bool
	inMulti, dirty bool
	queued         [][]string
}

// keysAndValue reads the requests that write: RPUSH key value, MSET key value ..., and EVAL script n key ... value.
func keysAndValue(args []string) (keys []string, value string) {
	switch last := len(args) - 1; args[0] {
	case "RPUSH", "MSET":
		for i := 1; i < last; i += 2 {
			keys = append(keys, args[i])
		}
		return keys, args[last]
	case "EVAL":
		return args[3:last], args[last]
	}
	return nil, ""
}

func (c *toyConn) run(words [][]byte) []byte {
	args := make([]string, len(words))
	for i, word := range words {
		args[i] = string(word)
	}
	reply := c.answer(args)
	c.asking = args[0] == "ASKING" || c.asking && c.inMulti
	return []byte(reply)
}

func (c *toyConn) answer(args []string) string {
	switch args[0] {
	case "HELLO":
		return "*2\r\n$7\r\nversion\r\n$5\r\n6.2.0\r\n"
	case "ASKING":
		return "+OK\r\n"
	case "MULTI", "DISCARD":
		c.inMulti, c.dirty, c.queued = args[0] == "MULTI", false, nil
		return "+OK\r\n"
	case "EXEC":
		return c.exec()
	}
	if refusal := c.turnAway(args); refusal != "" {
		c.dirty = true
		return refusal
	}
	if c.inMulti {
		c.queued = append(c.queued, args)
		return "+QUEUED\r\n"
	}
	return c.write(args)
}

func (c *toyConn) exec() string {
	c.inMulti = false
	if c.dirty {
		return "-EXECABORT\r\n"
	}
	if refusal := c.turnAway(c.queued...); refusal != "" {
		return refusal
	}
	reply := redcon.AppendArray(nil, len(c.queued))
	for _, args := range c.queued {
		reply = append(reply, c.write(args)...)
	}
	return string(reply)
}

func (c *toyConn) turnAway(requests ...[]string) string {
	var keys []string
	for _, args := range requests {
		named, _ := keysAndValue(args)
		keys = append(keys, named...)
	}
	slot := topology.Slot([]byte(keys[0]))
	owns, migrating := c.cluster.owner[slot] == c.node, c.cluster.migrating[slot]
	lacksSome := slices.ContainsFunc(keys, func(key string) bool { return c.cluster.keys[key] == nil || c.cluster.keys[key].node != c.node })
	other := c.cluster.nodes[1-c.node].Addr
	switch {
	case owns && migrating && lacksSome:
		return fmt.Sprintf("-ASK %d %s\r\n", slot, other)
	case owns:
		return ""
	case !migrating || !c.asking:
		return fmt.Sprintf("-MOVED %d %s\r\n", slot, other)
	case lacksSome && len(slices.Compact(keys)) > 1:
		return "-TRYAGAIN\r\n"
	}
	return ""
}

// write answers with its value, so that a crossed reply shows.
func (c *toyConn) write(args []string) string {
	keys, value := keysAndValue(args)
	for _, key := range keys {
		if c.cluster.keys[key] == nil {
			c.cluster.keys[key] = &toyKey{node: c.node}
		}
		c.cluster.keys[key].writes = append(c.cluster.keys[key].writes, value)
	}
	if args[0] == "MSET" {
		return "+OK\r\n"
	}
	return ":" + value + "\r\n"
}

// toyWrite is a client's command, or its transaction, whose value is a number that no other has.
type toyWrite struct {
	commands []string
	value    int
}

func newToyWrite(template string, client, value int) toyWrite {
	text := strings.NewReplacer("@", strconv.Itoa(client), "#", strconv.Itoa(value)).Replace(template)
	return toyWrite{strings.Split(text, ","), value}
}

func (w toyWrite) keys() (all []string) {
	for _, line := range w.commands {
		keys, _ := keysAndValue(strings.Fields(line))
		all = append(all, keys...)
	}
	return all
}
