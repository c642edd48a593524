// Package watch lets a task find out whether keys have changed, by WATCH on a link of its own. The
// client's own WATCH is on another link, and is left alone.
package watch

import (
	"bytes"
	"errors"
	"math"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/task"
	"github.com/respguard/respguard/proxy/upstream"
)

// The requests of a transaction. Link.Ask follows them.
var (
	Multi = resp.Command("MULTI")
	Exec  = resp.Command("EXEC")
)

var askingRequest = resp.Command("ASKING")

// ErrNoLink says that no connection could be opened.
var ErrNoLink = errors.New("no connection to Redis could be opened")

// Keys returns the request to watch keys, which on a Cluster must be in one slot.
func Keys(keys ...[]byte) []byte {
	return resp.AppendCommand(nil, append([][]byte{[]byte("WATCH")}, keys...)...)
}

// Link is a task's own connection to one node, logged in as its client.
type Link struct {
	task   *task.Task
	link   *upstream.Link
	asking bool
	// inMulti is set between MULTI and EXEC.
	inMulti bool
	// clean is set while Redis is known to hold neither a watch nor a transaction for the link.
	clean bool
}

// Open takes a link, and its caller defers Release. With asking, each request follows ASKING.
// If the link cannot be opened, Ask says so.
func Open(t *task.Task, node topology.Node, asking bool) *Link {
	return &Link{task: t, link: t.Router().Group().Dedicate(node, nil), asking: asking, clean: true}
}

// Release gives the link back, or closes it if another client could inherit its state.
func (l *Link) Release() {
	if !l.clean {
		l.link.Close()
	}
	l.link.Release()
}

// Upstream is the connection itself.
func (l *Link) Upstream() *upstream.Link { return l.link }

// Ask sends requests together and returns their replies. The first of them that is an error is
// returned as a task.ReplyError, and the link is then of no more use.
func (l *Link) Ask(requests ...[]byte) ([]resp.Value, error) {
	return l.AskWithin(math.MaxInt, requests...)
}

// AskWithin is Ask that fails with task.ErrTooLarge if the replies exceed maxBytes.
func (l *Link) AskWithin(maxBytes int, requests ...[]byte) ([]resp.Value, error) {
	if l.clean && !l.task.Opens(l.link) {
		return nil, ErrNoLink
	}
	l.clean = false
	var wire []byte
	at, count := make([]int, len(requests)), 0
	for i, request := range requests {
		if l.asking && !l.inMulti { // a transaction keeps the effect of the ASKING before it
			wire, count = append(wire, askingRequest...), count+1
		}
		l.inMulti = bytes.Equal(request, Multi) || l.inMulti && !bytes.Equal(request, Exec)
		wire, at[i], count = append(wire, request...), count, count+1
	}
	all, err := l.task.ProbeWithin(l.link, wire, count, maxBytes)
	if err != nil {
		return nil, err
	}
	for _, reply := range all {
		if reply.IsError() {
			return nil, &task.ReplyError{Reply: reply, From: l.link.Node}
		}
	}
	replies := make([]resp.Value, len(requests))
	for i := range replies {
		replies[i] = all[at[i]]
	}
	l.clean = bytes.Equal(requests[len(requests)-1], Exec)
	return replies, nil
}

// Changed ends the watch, and reports whether any of its keys has been written or has expired.
func (l *Link) Changed() (bool, error) {
	replies, err := l.Ask(Multi, Exec)
	return err == nil && replies[1].Null, err
}
