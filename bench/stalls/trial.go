package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/respguard/respguard/bench/load"
	"github.com/respguard/respguard/bench/rig"
)

const (
	// repeatAfter is the time that respguard has to notice a slow command.
	repeatAfter = time.Second
	// logDelay is above the time that a hit takes to reach the log.
	logDelay = 60 * time.Millisecond
	// aftermath covers what Redis does just after it has replied, such as freeing the arguments.
	aftermath = 5 * time.Millisecond
)

// attempt is one sending of a way to a target.
type attempt struct {
	stall
	// client is the name that the sender gave itself, and hits are those that name it.
	client string
	hits   []hit
	// errorText is the first error reply, or why there was no reply.
	errorText string
	ended     time.Time
}

// trial is the first run of a way on one target, and the repeat.
type trial struct {
	*target
	attempts []attempt
	// proxy is new for each trial, so that it knows nothing from earlier ways. It is nil for direct access.
	proxy *rig.Process
}

// request is a way's commands as they go on the wire.
type request struct {
	bytes    []byte
	commands int
}

// send makes one attempt.
func (t *trial) send(ctx context.Context, w *way, r request) error {
	to := t.server.direct()
	if t.proxy != nil {
		to = t.server.Endpoint(t.proxy.Addr)
	}
	conn, err := load.Dial(ctx, to)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, conn.Close)()
	a := attempt{client: fmt.Sprintf("%s-%d", w.name, len(t.attempts)+1)}
	if t.product != rig.Predixy { // it has no CLIENT command
		if _, err := conn.Do("CLIENT", "SETNAME", a.client); err != nil {
			return err
		}
	}
	if len(t.attempts) > 0 && t.product == rig.Respguard {
		time.Sleep(time.Until(t.attempts[0].ended.Add(repeatAfter)))
	}
	runtime.GC() // so that none delays the PINGs
	a.stall, err = t.server.watch(ctx, func() error {
		reply, err := conn.Pipeline(r.bytes, r.commands)
		if err != nil {
			reply = cmp.Or(reply, err.Error())
		}
		a.errorText = reply
		time.Sleep(w.delay + aftermath)
		return nil
	})
	a.ended = time.Now()
	t.attempts = append(t.attempts, a)
	if err == nil && t.product == rig.Respguard && a.tooLong() {
		// Restoring the data would keep the proxy from reading SLOWLOG.
		_, err = awaitHits(t.proxy, a.client, a.ended.Add(repeatAfter+logDelay))
	}
	return err
}

// readHits gives each attempt the hits that name its client.
func (t *trial) readHits() error {
	if t.product != rig.Respguard {
		return nil
	}
	time.Sleep(time.Until(t.attempts[len(t.attempts)-1].ended.Add(logDelay)))
	log, err := t.proxy.Log()
	for i := range t.attempts {
		t.attempts[i].hits = hitsNaming(t.attempts[i].client, log)
	}
	return err
}
