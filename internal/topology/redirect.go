package topology

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// membersFor is how long one node's CLUSTER NODES serves further redirects.
const membersFor = 100 * time.Millisecond

// ErrNoAddress means that a node's own CLUSTER NODES does not show where its redirect leads.
var ErrNoAddress = errors.New("its CLUSTER NODES gives no address for that node either")

// redirectCache holds the last CLUSTER NODES of one node that has redirected to an unknown endpoint.
type redirectCache struct {
	mu      sync.Mutex // held while asking, so that callers share the answer
	asked   time.Time
	members []member
	err     error
}

// ResolveRedirect finds the address behind a redirect such as "ASK 3999 ?:6380", which the
// node from has sent. It does not block, and calls done on another goroutine.
//
// It has to ask that node: no other knows where a slot is migrating to, and a
// node that is importing its first slot is in no Map.
func (t *Tracker) ResolveRedirect(from Node, slot int, port string, done func(addr string, err error)) {
	redirected := time.Now()
	entry, _ := t.redirects.LoadOrStore(from, &redirectCache{})
	cache := entry.(*redirectCache)
	go func() {
		cache.mu.Lock()
		defer cache.mu.Unlock()
		addr, err := redirectTarget(cache.members, slot, port)
		// An older answer is trusted only to name a node, which then redirects again if it is the wrong one.
		if age := redirected.Sub(cache.asked); age > membersFor || age > 0 && err != nil {
			cache.asked = time.Now()
			cache.members, cache.err = t.askMembers(from)
			addr, err = redirectTarget(cache.members, slot, port)
		}
		if cache.err != nil {
			err = fmt.Errorf("respguard cannot read its CLUSTER NODES: %w", cache.err)
		}
		done(addr, err)
	}()
}

func (t *Tracker) askMembers(node Node) (members []member, err error) {
	err = t.endpoint.Visit(context.Background(), node, func(ctx context.Context, client *redis.Client) error {
		lines, err := client.ClusterNodes(ctx).Result()
		members = parseMembers(lines)
		return err
	})
	return members, err
}

// member is one line of CLUSTER NODES.
type member struct {
	id, host, port string
	flags          []string
	epoch          uint64
	slots          []string // "5", "0-5460", or "[3999->-id]" for one that is migrating
}

func parseMembers(lines string) (members []member) {
	const idField, addressField, flagsField, epochField, firstSlotField = 0, 1, 2, 6, 8
	for line := range strings.Lines(lines) {
		fields := strings.Fields(line)
		if len(fields) < firstSlotField {
			continue
		}
		m := member{id: fields[idField], flags: strings.Split(fields[flagsField], ","), slots: fields[firstSlotField:]}
		m.epoch, _ = strconv.ParseUint(fields[epochField], 10, 64)
		address, _, _ := strings.Cut(fields[addressField], "@")
		if colon := strings.LastIndexByte(address, ':'); colon >= 0 { // IPv6 has no brackets here
			m.host, m.port = address[:colon], address[colon+1:]
		}
		members = append(members, m)
	}
	return members
}

func (m member) is(flag string) bool { return slices.Contains(m.flags, flag) }

func (m member) owns(slot int) bool {
	return slices.ContainsFunc(m.slots, func(text string) bool {
		firstText, lastText, isRange := strings.Cut(text, "-")
		first, err := strconv.Atoi(firstText)
		last, _ := strconv.Atoi(lastText)
		return err == nil && (slot == first || isRange && first < slot && slot <= last)
	})
}

// redirectTarget returns the address of the node that the slot is migrating to, or else of
// its owner, or else of the only other primary on that port. The port is the redirect's,
// since CLUSTER NODES may give the plain one where the redirect gave the one for TLS.
func redirectTarget(members []member, slot int, port string) (string, error) {
	var migrating []string
	if self := slices.IndexFunc(members, func(m member) bool { return m.is("myself") }); self >= 0 {
		migrating = members[self].slots
	}
	for _, isTarget := range []func(member) bool{
		func(m member) bool { return slices.Contains(migrating, fmt.Sprintf("[%d->-%s]", slot, m.id)) },
		func(m member) bool { return m.owns(slot) },
		func(m member) bool { return m.is("master") && m.port == port },
	} {
		found := slices.DeleteFunc(slices.Clone(members), func(m member) bool { return m.is("myself") || !isTarget(m) })
		if len(found) != 1 {
			continue
		}
		if host := found[0].host; host != "" && host != "?" && port != "0" {
			return net.JoinHostPort(host, port), nil
		}
		break
	}
	return "", ErrNoAddress
}
