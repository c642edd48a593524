package mirror

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// readReplies counts the link's replies, and keeps none, until the link breaks.
func (l *link) readReplies() error {
	var scanner resp.ReplyScanner
	answered := 0 // of l.first
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.first != nil {
			l.first.ids = l.first.ids[answered:]
		}
	}()
	for buffer := make([]byte, flightBytes); ; {
		size, err := l.conn.Read(buffer)
		now := time.Now()
		for input := buffer[:size]; len(input) > 0; {
			l.mu.Lock()
			f := l.first
			l.mu.Unlock()
			if f == nil {
				return errors.New("it sent a reply that nothing asked for")
			}
			taken, replies := scanner.Scan(input, len(f.ids)-answered)
			ids := f.ids[answered : answered+replies]
			input, answered = input[taken:], answered+replies
			failed := scanner.Notable && scanner.Shape.Type == '-'
			l.mirror.count(ids, now.Sub(f.sentAt), failed)
			if err := l.review(&scanner, ids, failed); err != nil {
				return err
			}
			if answered == len(f.ids) {
				l.land(f)
				answered = 0
			}
		}
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return fmt.Errorf("it sent no reply for %v", l.mirror.replyTimeout)
		case errors.Is(err, io.EOF):
			return errors.New("it closed the connection")
		case err != nil:
			return err
		}
		l.mu.Lock()
		l.expectReply(now)
		l.mu.Unlock()
	}
}

// review looks at the last of some replies, the only one that can have failed.
// It returns an error if the link must not be used further.
func (l *link) review(scanner *resp.ReplyScanner, ids []uint16, failed bool) error {
	if scanner.Err != nil || len(ids) == 0 {
		return scanner.Err
	}
	var text []byte
	if failed {
		text = scanner.ErrorText
	}
	switch id := ids[len(ids)-1]; {
	case id == idTrial: // it ends its flight
		l.trials <- string(text)
	case !failed:
	case id == idSelect:
		return fmt.Errorf("it refused a database that it had accepted: %s", text)
	case bytes.HasPrefix(text, []byte("NOSCRIPT")):
		l.scriptsLost.Store(true)
		l.mirror.warnOnce("the mirror lacks a script; if clients loaded it before respguard started, " +
			"load it on the mirror, or run SCRIPT FLUSH on the primary so that they send it again")
	case bytes.HasPrefix(text, []byte("READONLY")) && len(l.mirror.settings.Address.Sentinels) > 0:
		return errors.New("it has become a replica")
	}
	return nil
}

// land takes a flight that is fully answered off the list.
func (l *link) land(f *flight) {
	l.mu.Lock()
	l.first = f.next
	l.mu.Unlock()
	l.mirror.queued.Add(-f.charge)
	*f = flight{ids: f.ids[:0]}
	flightPool.Put(f)
}

// count records replies that came together, of which the last may have failed.
func (m *Mirror) count(ids []uint16, latency time.Duration, lastFailed bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range ids {
		if id < command.MaxID {
			m.outcomes[id].add(Outcomes{Calls: 1, Latency: latency})
		}
	}
	if lastFailed && ids[len(ids)-1] < command.MaxID {
		m.outcomes[ids[len(ids)-1]].Errors++
	}
}
