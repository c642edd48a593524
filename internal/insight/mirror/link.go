package mirror

import (
	"context"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/redis/script"
)

const (
	// batchBytes is how much is gathered for one write.
	batchBytes = 64 << 10
	// refusalTTL is how long a database that the mirror refused is not tried again.
	refusalTTL = 5 * time.Second
	unknownDB  = -1
	// maxDatabases bounds what a link remembers about databases.
	maxDatabases = 1 << 16
)

// The link's own requests have ids above those of the command table.
const (
	idSelect  uint16 = command.MaxID + iota
	idAwaited        // a request whose outcome the sender waits for
	idLoadScript
)

// batch describes the requests of one write, until their replies are in.
type batch struct {
	ids         []uint16
	queuedBytes int64 // what it counts for in Mirror.queued
	sentAt      time.Time
	next        *batch
}

var batchPool = sync.Pool{New: func() any { return new(batch) }}

// link is one connection to the mirror. Nothing that it has sent, or may have
// sent, is ever sent again.
type link struct {
	mirror *Mirror
	conn   net.Conn

	// These belong to the sender.
	out       []byte
	pending   *batch // describes the requests in out
	copies    uint64 // how many of its ids are copies
	db        int
	databases map[int]time.Time // when each was refused; zero if it was accepted
	loaded    map[script.ID]bool

	scriptsLost atomic.Bool   // the mirror has answered NOSCRIPT
	awaited     chan string   // the error of each idAwaited, or ""
	broken      chan struct{} // closed once the reader has ended, and has set cause
	cause       error

	mu          sync.Mutex
	first, last *batch // awaiting replies; the reader works on first
}

func newLink(m *Mirror, conn net.Conn) *link {
	return &link{
		mirror: m, conn: conn, out: make([]byte, 0, 2*batchBytes), pending: batchPool.Get().(*batch),
		databases: map[int]time.Time{}, loaded: map[script.ID]bool{},
		awaited: make(chan string, 1), broken: make(chan struct{}),
	}
}

// serve sends the queue until the link breaks or ctx ends, or until finish is
// closed and all is answered.
func (l *link) serve(ctx context.Context, finish <-chan struct{}, queue *merger) error {
	defer context.AfterFunc(ctx, func() { _ = l.conn.Close() })()
	go func() {
		defer close(l.broken)
		l.cause = l.readReplies()
		_ = l.conn.Close()
	}()
	defer l.close()

	m, send := l.mirror, l.send
	for finishing := false; ; {
		m.timerSet.Store(false)
		if err := queue.drain(m.sequence.Load(), !finishing, send); err != nil {
			return err
		}
		l.flush()
		if finishing {
			_, err := l.sendAndWait("PING")
			return err
		}
		select {
		case <-m.due.C:
		case <-finish:
			finishing = true
		case <-l.broken:
			return l.cause
		}
	}
}

// close counts whatever has not been answered as lost.
func (l *link) close() {
	_ = l.conn.Close()
	<-l.broken
	l.pending.next = l.first
	for b := l.pending; b != nil; b = b.next {
		for _, id := range b.ids {
			if id < command.MaxID {
				l.mirror.drops[dropLinkLost].Add(1)
			}
		}
		l.mirror.queued.Add(-b.queuedBytes)
	}
}

// send takes a run, unless the link is found broken first.
func (l *link) send(r *run) error {
	select {
	case <-l.broken:
		return l.cause
	default:
	}
	if r.db != l.db || len(r.prerequisites) > 0 {
		switch ready, err := l.prepare(r); {
		case err != nil:
			return err
		case !ready:
			l.mirror.drop(r, dropDatabase)
			return nil
		}
	}
	if r.selects {
		l.db = unknownDB // the SELECT is inside a transaction, which may fail on the mirror
	}
	if r.global {
		clear(l.loaded)
	}

	large := len(r.requests) >= batchBytes/2
	if large {
		l.flush()
	}
	l.pending.ids = append(l.pending.ids, r.ids...)
	l.pending.queuedBytes += r.queuedBytes()
	l.copies += uint64(len(r.ids))
	if large {
		l.write(r.requests)
		return nil
	}
	l.out = append(l.out, r.requests...)
	if len(l.out) >= batchBytes {
		l.flush()
	}
	return nil
}

// prepare gives the link the run's database and scripts. It reports false if the
// mirror refuses a database that the run uses.
func (l *link) prepare(r *run) (bool, error) {
	if l.scriptsLost.Swap(false) || len(l.loaded) > script.MaxStored {
		clear(l.loaded)
	}
	for _, p := range r.prerequisites {
		if p.isScript {
			l.load(p.script)
		} else if ok, err := l.maySelect(p.db); !ok {
			return false, err
		}
	}
	if r.db == l.db {
		return true, nil
	}
	ok, err := l.maySelect(r.db)
	if ok && r.db != l.db {
		var digits [20]byte
		l.out = resp.AppendCommand(l.out, []byte("SELECT"), strconv.AppendInt(digits[:0], int64(r.db), 10))
		l.pending.ids = append(l.pending.ids, idSelect)
		l.db = r.db
	}
	return ok, err
}

// maySelect reports whether the mirror accepts a database. The first SELECT of each is sent alone
// and awaited: if it failed unnoticed, the commands behind it would run in the wrong database.
func (l *link) maySelect(db int) (bool, error) {
	refusedAt, tried := l.databases[db]
	if tried && (refusedAt.IsZero() || time.Since(refusedAt) < refusalTTL) {
		return refusedAt.IsZero(), nil
	}
	refusal, err := l.sendAndWait("SELECT", strconv.Itoa(db))
	if err != nil {
		return false, err
	}
	if len(l.databases) >= maxDatabases {
		clear(l.databases)
	}
	if refusal != "" {
		l.databases[db] = time.Now()
		l.mirror.warnOnce("the mirror refuses a database, so that database's commands are dropped",
			zap.Int("db", db), zap.String("reply", refusal))
		return false, nil
	}
	l.databases[db], l.db = time.Time{}, db
	return true, nil
}

// sendAndWait sends a command and waits for its reply, which it returns if that is an error.
func (l *link) sendAndWait(words ...string) (refusal string, err error) {
	l.out = append(l.out, resp.Command(words...)...)
	l.pending.ids = append(l.pending.ids, idAwaited)
	l.flush()
	select {
	case refusal = <-l.awaited:
		return refusal, nil
	case <-l.broken:
		return "", l.cause
	}
}

func (l *link) flush() {
	if len(l.out) > 0 {
		l.write(l.out)
		l.out = l.out[:0]
	}
}

// write sends the requests that l.boarding describes.
func (l *link) write(requests []byte) {
	b := l.pending
	l.mirror.sent.Add(l.copies)
	l.pending, l.copies = batchPool.Get().(*batch), 0
	b.sentAt = time.Now()
	l.mu.Lock()
	if l.first == nil {
		l.first = b
		l.expectReply(b.sentAt)
	} else {
		l.last.next = b
	}
	l.last = b
	l.mu.Unlock()
	if _, err := l.conn.Write(requests); err != nil {
		_ = l.conn.Close()
		<-l.broken
	}
}

// expectReply sets the reader's deadline, or clears it if nothing is owed. The caller holds l.mu.
func (l *link) expectReply(now time.Time) {
	var deadline time.Time
	if l.first != nil && l.mirror.replyTimeout > 0 {
		deadline = now.Add(l.mirror.replyTimeout)
	}
	_ = l.conn.SetReadDeadline(deadline)
}
