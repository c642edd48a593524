package config

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
)

// reloadDelays is how long a changed file must stay as it is before it takes effect. The first part of
// a valid file is often valid too, and a writer that closes the file between parts leaves no other sign.
type reloadDelays struct {
	replaced time.Duration // swapped in whole, by a rename or a symbolic link
	written  time.Duration // written in place, and closed
	cutShort time.Duration // the same, and it looks unfinished
	poll     time.Duration // between looks, where the system does not report changes
}

var defaultDelays = reloadDelays{replaced: 100 * time.Millisecond, written: time.Second, cutShort: 3 * time.Second, poll: 2 * time.Second}

// fileState is how the file came to be as it is.
type fileState int

const (
	unknown  fileState = iota
	replaced           // the path now leads to another file
	writing            // written to, and not yet closed
	closed             // written to, then closed
)

// notifier reports on the file at a path.
type notifier interface {
	changes() <-chan struct{} // the file may have changed
	state() fileState
	close()
}

// Watch reloads on SIGHUP and when the file changes, until ctx ends. It passes each new configuration
// to apply, with the settings that need a restart left as they were. When the file is broken or
// unfinished, or apply fails, the old configuration stays. Load must have succeeded first.
func (s *Source) Watch(ctx context.Context, current *Config, log *zap.Logger, apply func(*Config) error) {
	for _, note := range s.Notes() {
		log.Warn(note)
	}
	if !s.loaded.isRegular() {
		s.refuseHangups(ctx, log)
		return
	}
	log = log.With(zap.String("file", s.Path()))
	events, err := newNotifier(s.Path())
	if err != nil {
		if !errors.Is(err, errors.ErrUnsupported) {
			log.Warn("cannot watch the config file; polling it", zap.Error(err))
		}
		events = newPoller(s.delays.poll)
	}
	defer events.close()
	w := &watcher{Source: s, events: events, log: log, apply: apply, current: current, handled: s.loaded, seen: s.loaded}
	w.run(ctx)
}

func (s *Source) refuseHangups(ctx context.Context, log *zap.Logger) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.hangups:
			log.Warn("SIGHUP ignored: there is no config file to read again")
		}
	}
}

// watcher decides when the file is finished, and then reloads it.
type watcher struct {
	*Source
	events  notifier
	log     *zap.Logger
	apply   func(*Config) error
	current *Config

	handled       snapshot // the last one applied or rejected, so that each is logged once
	seen          snapshot // the last one read
	settle        *time.Timer
	hangupPending bool // SIGHUP has come and is not yet answered
	awaitingClose bool // a writer had the file when the last wait ended
}

func (w *watcher) run(ctx context.Context) {
	w.settle = time.NewTimer(0) // for a change between Load and now
	defer w.settle.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.events.changes():
			if w.reread() || w.awaitingClose || w.events.state() != unknown {
				w.restartDelay()
			}
		case <-w.hangups:
			w.hangupPending = true
			w.reread()
			w.reloadIfFinished()
		case <-w.settle.C:
			if w.reread() {
				w.restartDelay()
			} else {
				w.reloadIfFinished()
			}
		}
	}
}

// reread reads the file and reports whether it has changed since the last read.
func (w *watcher) reread() bool {
	previous := w.seen
	w.seen = readSnapshot(w.Path())
	return !w.seen.sameAs(previous)
}

func (w *watcher) restartDelay() {
	w.awaitingClose = false
	switch {
	case w.seen.err != nil: // an editor has moved it aside, perhaps
		w.settle.Reset(w.delays.written)
	case w.events.state() == replaced:
		w.settle.Reset(w.delays.replaced)
	case w.seen.looksCutShort(w.loaded):
		w.settle.Reset(w.delays.cutShort)
	default:
		w.settle.Reset(w.delays.written)
	}
}

// reloadIfFinished acts on the file as last seen, unless a writer still has it.
func (w *watcher) reloadIfFinished() {
	if w.seen.sameAs(w.handled) && !w.hangupPending {
		return
	}
	// The state is taken after the read, so it covers every write that the read saw.
	if state := w.events.state(); state == writing || state != closed && w.seen.open {
		w.log.Info("config file is still open for writing; the old config stays until it is closed")
		w.awaitingClose = true
		return
	}
	if w.reread() {
		w.restartDelay()
		return
	}
	w.handled, w.hangupPending = w.seen, false
	if err := w.reload(); err != nil {
		w.log.Error("config rejected; the old one stays in force", zap.Error(err))
	}
}

func (w *watcher) reload() error {
	result, err := w.build(w.seen)
	if err != nil {
		return err
	}
	switch old := w.result.document; {
	case result.document.root == nil && old.root != nil:
		return fmt.Errorf("%s is empty: to return to the defaults, write {} in it", w.Path())
	case old.ended && !result.document.ended:
		return fmt.Errorf("%s is unfinished: the one in force ends with a line of three dots, and this one does not", w.Path())
	}

	next := result.config
	var changed, needRestart []string
	inForce := w.current.settings()
	for i, setting := range next.settings() {
		switch {
		case setting.holds(inForce[i].value()):
		case setting.reloadable():
			changed = append(changed, setting.name)
		default:
			needRestart = append(needRestart, setting.name)
			setting.copyFrom(inForce[i])
		}
	}
	if err := w.apply(next); err != nil {
		return err
	}
	w.current, w.loaded, w.result = next, w.seen, result

	w.log.Info("config reloaded", zap.Strings("changed", changed))
	if len(needRestart) > 0 {
		w.log.Warn("settings need a restart; their old values stay in force", zap.Strings("settings", needRestart))
	}
	for _, note := range result.notes {
		w.log.Warn(note)
	}
	return nil
}

// poller is the notifier of last resort: it only says when to look.
type poller struct {
	ticks chan struct{}
	stop  context.CancelFunc
}

func newPoller(interval time.Duration) *poller {
	ctx, stop := context.WithCancel(context.Background())
	p := &poller{ticks: make(chan struct{}, 1), stop: stop}
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(interval):
				trySend(p.ticks)
			}
		}
	}()
	return p
}

func (p *poller) changes() <-chan struct{} { return p.ticks }
func (*poller) state() fileState           { return unknown }
func (p *poller) close()                   { p.stop() }

func trySend(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
