package rules

import "github.com/respguard/respguard/internal/redis/command"

// homeDB stands for the database that MULTI was sent in, until an Evaluation tells which that is.
const homeDB = -1

// Transaction follows the commands queued since MULTI. The zero value is ready.
type Transaction struct {
	writes  pendingWrites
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
	t.writes.queued = true
	if spec.Flags.Has(command.Write) {
		t.changes = t.writes.record(spec, args, t.db, t.changes)
	}
}

// QueuedWide notes a command of which only the first words are known.
func (t *Transaction) QueuedWide(spec *command.Spec, head [][]byte) {
	t.Queued(spec, head)
	switch {
	case !spec.Flags.Has(command.Write) || spec.Flags.Has(command.Stores):
	case spec.KeyCount(head, 2*len(head)) > spec.KeyCount(head, len(head)): // its keys go on
		t.writes.anyKey = true
	case spec.Flags.Has(command.SingleKey) && !spec.Flags.Has(command.Grows) && len(head) > 1:
		t.writes.loseTrack(idOf(head[1], t.db)) // it may remove any number of elements
	}
}

// Bytes returns the memory that the transaction holds.
func (t *Transaction) Bytes() int { return t.writes.bytes() + bytesOf(t.changes) }

// database returns the database that the next command will run in, given the client's. The first
// call also replaces homeDB by the client's number in the writes queued so far.
func (t *Transaction) database(clients int) int {
	if t.dbKnown {
		return t.db
	}
	t.db, t.dbKnown = clients, true
	w := &t.writes
	w.index.reset()
	for i := range w.keys {
		k := &w.keys[i]
		k.resolveDB(t.db)
		k.likely.source.resolveDB(t.db)
		if first := w.index.findOrAdd(k.id, i); int(first) != i {
			w.keys[first].markUnknown() // also written by naming the database
		}
	}
	return t.db
}

// resolveDB replaces homeDB by its number.
func (p *dbKey) resolveDB(db int) {
	if p.db == homeDB {
		p.id, p.db = p.id.shifted(db-homeDB), db
	}
}
