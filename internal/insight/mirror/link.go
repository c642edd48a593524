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
)

const (
	// flightBytes is how much is gathered for one write.
	flightBytes = 64 << 10
	// refusalLasts is how long a database that the mirror refused is not tried again.
	refusalLasts = 5 * time.Second
	unknownDB    = -1
	// maxDatabases bounds what a link remembers about databases.
	maxDatabases = 1 << 16
)

// The link's own requests have ids above those of the command table.
const (
	idSelect uint16 = command.MaxID + iota
	idTrial         // a request whose outcome the sender waits for
	idLoadScript
)

// flight is the requests of one write.
type flight struct {
	ids    []uint16
	charge int64
	sentAt time.Time
	next   *flight
}

var flightPool = sync.Pool{New: func() any { return new(flight) }}

// link is one connection to the mirror. Nothing that it has sent, or may have
// sent, is ever sent again.
type link struct {
	mirror *Mirror
	conn   net.Conn

	// These belong to the sender.
	out       []byte
	boarding  *flight // describes out
	copies    uint64  // how many of its ids are copies
	db        int
	databases map[int]time.Time // when each was refused; zero if it was accepted
	loaded    map[scriptID]bool

	scriptsLost atomic.Bool   // the mirror has answered NOSCRIPT
	trials      chan string   // the error of each idTrial, or ""
	broken      chan struct{} // closed once the reader has ended, and has set cause
	cause       error

	mu          sync.Mutex
	first, last *flight // awaiting replies; the reader works on first
}

func newLink(m *Mirror, conn net.Conn) *link {
	return &link{
		mirror: m, conn: conn, out: make([]byte, 0, 2*flightBytes), boarding: flightPool.Get().(*flight),
		databases: map[int]time.Time{}, loaded: map[scriptID]bool{},
		trials: make(chan string, 1), broken: make(chan struct{}),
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
		m.armed.Store(false)
		if err := queue.drain(m.sequence.Load(), !finishing, send); err != nil {
			return err
		}
		l.flush()
		if finishing {
			_, err := l.try("PING")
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
	l.boarding.next = l.first
	for f := l.boarding; f != nil; f = f.next {
		for _, id := range f.ids {
			if id < command.MaxID {
				l.mirror.drops[dropLinkLost].Add(1)
			}
		}
		l.mirror.queued.Add(-f.charge)
	}
}

// send takes a run, unless the link is found broken first.
func (l *link) send(r *run) error {
	select {
	case <-l.broken:
		return l.cause
	default:
	}
	if r.db != l.db || len(r.needs) > 0 {
		switch ready, err := l.prepare(r); {
		case err != nil:
			return err
		case !ready:
			l.mirror.drop(r, dropDatabase)
			return nil
		}
	}
	if r.selects {
		l.db = unknownDB // the mirror may abort the transaction
	}
	if r.global {
		clear(l.loaded)
	}

	large := len(r.requests) >= flightBytes/2
	if large {
		l.flush()
	}
	l.boarding.ids = append(l.boarding.ids, r.ids...)
	l.boarding.charge += r.charge()
	l.copies += uint64(len(r.ids))
	if large {
		l.write(r.requests)
	} else if l.out = append(l.out, r.requests...); len(l.out) >= flightBytes {
		l.flush()
	}
	return nil
}

// prepare gives the link the run's database and scripts. It reports false if the
// mirror refuses a database that the run uses.
func (l *link) prepare(r *run) (bool, error) {
	if l.scriptsLost.Swap(false) || len(l.loaded) > 2*maxScripts {
		clear(l.loaded)
	}
	for _, need := range r.needs {
		if need.isScript {
			l.load(need.script)
		} else if ok, err := l.maySelect(need.db); !ok {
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
		l.boarding.ids, l.db = append(l.boarding.ids, idSelect), r.db
	}
	return ok, err
}

func (l *link) load(id scriptID) {
	// Looking it up each time keeps a script that is in use from being forgotten.
	if request := l.mirror.scripts.loader(id); request != nil && !l.loaded[id] {
		l.loaded[id] = true
		l.out, l.boarding.ids = append(l.out, request...), append(l.boarding.ids, idLoadScript)
	}
}

// maySelect waits for the first SELECT of each database. If that failed unseen,
// the commands behind it would run in the wrong one.
func (l *link) maySelect(db int) (bool, error) {
	refusedAt, tried := l.databases[db]
	if tried && (refusedAt.IsZero() || time.Since(refusedAt) < refusalLasts) {
		return refusedAt.IsZero(), nil
	}
	refusal, err := l.try("SELECT", strconv.Itoa(db))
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

// try sends a command and waits for its reply, which it returns if that is an error.
func (l *link) try(words ...string) (refusal string, err error) {
	l.out, l.boarding.ids = append(l.out, resp.Command(words...)...), append(l.boarding.ids, idTrial)
	l.flush()
	select {
	case refusal = <-l.trials:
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
	f := l.boarding
	l.mirror.sent.Add(l.copies)
	l.boarding, l.copies, f.sentAt = flightPool.Get().(*flight), 0, time.Now()
	l.mu.Lock()
	if l.first == nil {
		l.first = f
		l.expectReply(f.sentAt)
	} else {
		l.last.next = f
	}
	l.last = f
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
