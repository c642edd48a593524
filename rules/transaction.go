package rules

import "github.com/respguard/respguard/internal/command"

// homeDB stands for the database that MULTI was sent in, until a Review tells which that is.
const homeDB = -1

// Transaction follows the commands queued since MULTI. The zero value is ready.
type Transaction struct {
	ledger  ledger
	changes []command.Change
	db      int
	dbKnown bool
}

// Queued notes a command as it is queued.
func (t *Transaction) Queued(spec *command.Spec, args [][]byte) {
	if db, ok := spec.Selects(args); ok {
		t.db, t.dbKnown = db, true
	} else if !t.dbKnown {
		t.db = homeDB
	}
	t.ledger.queued = true
	t.changes = spec.AppendChanges(t.changes[:0], args)
	t.ledger.record(t.changes, args, t.db)
}

// QueuedWide notes a command of which only the first words are known.
func (t *Transaction) QueuedWide(spec *command.Spec, head [][]byte) {
	t.Queued(spec, head)
	t.ledger.upheaval = t.ledger.upheaval || !spec.Flags.Has(command.SingleKey)
}

// Bytes returns the memory that the transaction holds.
func (t *Transaction) Bytes() int { return t.ledger.bytes() + bytesOf(t.changes) }

// database returns the one that the next command will run in. Unless a SELECT
// has been queued that is the client's, and so was the one of the writes so far.
func (t *Transaction) database(clients int) int {
	if t.dbKnown {
		return t.db
	}
	t.db, t.dbKnown = clients, true
	l := &t.ledger
	l.index.reset()
	for i := range l.entries {
		e := &l.entries[i]
		if e.source.db == homeDB {
			e.source.db = t.db
		}
		if e.db == homeDB {
			e.id, e.db = e.id.shifted(t.db-homeDB), t.db
		}
		if first := l.index.findOrAdd(e.id, i); int(first) != i {
			l.entries[first].unknown = true // also written by naming the database
		}
	}
	return t.db
}
