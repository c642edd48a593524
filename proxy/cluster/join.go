package cluster

import (
	"bytes"
	"unsafe"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
)

// Joiner builds the reply to a request that Split has divided. It stores the parts' replies as
// they arrive, and writes the joined reply in steps, without a second copy.
type Joiner struct {
	spread  command.Spread
	partOf  []uint16 // by key
	replies []partReply
	store   buffer.Queue

	// whole is written first: the entire reply, or the array header if the parts' items follow.
	whole   []byte
	key     int // index of the key whose item is written next
	scanner resp.ReplyScanner
}

// partReply is where one part's reply lies in the store. Replies from several
// nodes arrive side by side, so it may lie in several places.
type partReply struct {
	keys  int
	first span
	later []span
}

type span struct{ from, to int }

// Bytes is the memory that the Joiner holds.
func (j *Joiner) Bytes() int {
	return j.store.Len() + 2*len(j.partOf) + len(j.replies)*int(unsafe.Sizeof(partReply{}))
}

// Add keeps more of the reply to a part.
func (j *Joiner) Add(pool *buffer.Pool, part int, p []byte) {
	r, added := &j.replies[part], span{j.store.Len(), j.store.Len() + len(p)}
	j.store.Write(pool, p)
	last := &r.first
	if n := len(r.later); n > 0 {
		last = &r.later[n-1]
	}
	switch {
	case last.from == last.to:
		*last = added
	case last.to == added.from:
		last.to = added.to
	default:
		r.later = append(r.later, added)
	}
}

// Release gives the kept replies back to the pool.
func (j *Joiner) Release(pool *buffer.Pool) { j.store.Reset(pool) }

// peek returns the next unread bytes of a reply that lie in one piece.
func (j *Joiner) peek(r *partReply) []byte {
	if r.first.from == r.first.to && len(r.later) > 0 {
		r.first, r.later = r.later[0], r.later[1:]
	}
	p := j.store.At(r.first.from)
	return p[:min(len(p), r.first.to-r.first.from)]
}

// read takes a reply's first line, or all of it if that is an error.
func (j *Joiner) read(r *partReply, line []byte) []byte {
	for p := j.peek(r); len(p) > 0; p = j.peek(r) {
		end := bytes.IndexByte(p, '\n')
		lineEnds := end >= 0 && !isError(line) && (len(line) > 0 || !isError(p))
		if lineEnds {
			p = p[:end+1]
		}
		line = append(line, p...)
		r.first.from += len(p)
		if lineEnds {
			break
		}
	}
	return line
}

// Finish follows the last Add, and reports whether the reply is a success. If a
// part has failed, the reply is the first part's error.
func (j *Joiner) Finish() (succeeded bool) {
	var line []byte
	var sum int64
	keys, mergeable := len(j.partOf), true
	j.key = keys // no items follow, unless the reply turns out to be a list
	for i := range j.replies {
		line = j.read(&j.replies[i], line[:0])
		if isError(line) {
			j.whole = line
			return false
		}
		n, isNumber := resp.ParseInt(bytes.TrimSpace(line[1:]))
		sum += n
		switch j.spread {
		case command.SpreadSplitList:
			mergeable = mergeable && line[0] == '*' && n == int64(j.replies[i].keys)
		case command.SpreadSplitSum:
			mergeable = mergeable && line[0] == ':' && isNumber
		}
	}
	switch {
	case !mergeable:
		j.whole = redcon.AppendError(nil, unmergeable)
	case j.spread == command.SpreadSplitList:
		j.whole, j.key = redcon.AppendArray(line[:0], keys), 0
	case j.spread == command.SpreadSplitSum:
		j.whole = redcon.AppendInt(line[:0], sum)
	default:
		j.whole = line
	}
	return mergeable
}

// WriteSome passes the next piece of the reply to write, stopping once it has written most bytes
// or more. It returns their number, and whether the reply has ended. Finish must have been called.
func (j *Joiner) WriteSome(write func([]byte), most int) (n int, ended bool) {
	if j.whole != nil {
		write(j.whole)
		n, j.whole = len(j.whole), nil
	}
	for j.key < len(j.partOf) && n < most {
		r := &j.replies[j.partOf[j.key]]
		p := j.peek(r)
		size, items := j.scanner.Scan(p, 1)
		if size == 0 {
			panic("cluster: a part's reply was not whole")
		}
		write(p[:size])
		r.first.from += size
		n, j.key = n+size, j.key+items
	}
	return n, j.key == len(j.partOf)
}
