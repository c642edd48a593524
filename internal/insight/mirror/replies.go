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
	for buffer := make([]byte, batchBytes); ; {
		size, err := l.conn.Read(buffer)
		now := time.Now()
		for input := buffer[:size]; len(input) > 0; {
			l.mu.Lock()
			b := l.first
			l.mu.Unlock()
			if b == nil {
				return errors.New("it sent a reply that nothing asked for")
			}
			taken, replies := scanner.Scan(input, len(b.ids)-answered)
			ids := b.ids[answered : answered+replies]
			input, answered = input[taken:], answered+replies
			failed := scanner.Notable && scanner.Shape.Type == '-'
			l.mirror.count(ids, now.Sub(b.sentAt), failed)
			if err := l.checkReply(&scanner, ids, failed); err != nil {
				return err
			}
			if answered == len(b.ids) {
				l.finishBatch(b)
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

// checkReply looks at the last of some replies. Only that one can be an error, since the scanner
// stops at each error. It returns an error if the link must not be used further.
func (l *link) checkReply(scanner *resp.ReplyScanner, ids []uint16, failed bool) error {
	if scanner.Err != nil || len(ids) == 0 {
		return scanner.Err
	}
	var text []byte
	if failed {
		text = scanner.ErrorText
	}
	switch id := ids[len(ids)-1]; {
	case id == idAwaited: // it ends its batch
		l.awaited <- string(text)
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

// finishBatch takes a batch that is fully answered off the list.
func (l *link) finishBatch(b *batch) {
	l.mu.Lock()
	l.first = b.next
	l.mu.Unlock()
	l.mirror.queued.Add(-b.queuedBytes)
	*b = batch{ids: b.ids[:0]}
	batchPool.Put(b)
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
