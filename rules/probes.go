package rules

import (
	"bytes"
	"cmp"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

const (
	// maxRound keeps one client's probes from holding up a link for long.
	maxRound = 1024
	// deniedFor is how long a probe that Redis denied or lacks is not sent again.
	deniedFor = tick(5 * time.Second)
)

// ask is a kind of probe, or a set of kinds.
type ask uint16

const (
	askMemory ask = 1 << iota
	askType
	askLength
	askPending // of a stream's groups
	askConfirm // MEMORY USAGE with more samples
	askSample  // some of the elements
	askSparse  // whether a hash's table is nearly empty
	askFields  // the names of a hash's fields
	askValue   // the length of one field's value
	askRange   // belongs to an item, not to a key
	askExists  // belongs to a group of a wide request's keys
	askNothing // only keeps a wide request's review going

	askAll     = askExists - 1
	costlyAsks = askConfirm | askSample | askFields | askValue
)

// subject is one key that an Evaluation needs to know about.
type subject struct {
	facts
	place
	sampled    int64 // the answer to askMemory, which askConfirm does not replace
	valueBytes int64 // the answers to askValue so far
	valuesLeft int32
	samples    int32           // for askConfirm
	notTypes   command.TypeSet // those that gave WRONGTYPE
	asked      ask             // sent once, or not to be sent
	waiting    ask
	assumed    command.Type // for askLength
	seen       bool         // the Judge has probed it before
	sparse     bool         // its table is far too large for its elements
	recalled   bool         // facts come from the Judge's memory
	quiet      bool         // Redis will turn the command itself down
}

// sizeFor bounds the key as a command sees it.
func (s *subject) sizeFor(e *command.Extent, class command.Class) (size, command.Type) {
	if s.notTypes&(1<<e.Type) != 0 {
		return size{}, command.AnyType
	}
	return s.size(e, class), s.typ
}

func (s *subject) forgetRecalled() (dropped bool) {
	if dropped = s.recalled; dropped {
		s.facts, s.recalled = noFacts, false
	}
	return dropped
}

// lastSeen returns what is known about a subject, filled in from earlier
// reviews. That may be out of date, so no verdict rests on it.
func (r *Evaluation) lastSeen(i int32) facts {
	s := &r.subjects[i]
	f, m := s.facts, r.judge.slot(s.id)
	if m.id != s.id || r.at-m.at >= seenFor {
		return f
	}
	if f.length < 0 {
		f.length, f.typ, f.pending = m.length, cmp.Or(f.typ, m.typ), m.pending
	}
	if f.memory < 0 && f.length > 0 && m.earlierLength > 0 {
		f.memory = share(m.earlierMemory, f.length, m.earlierLength)
	}
	return f
}

type question struct {
	target int32 // a subject, an item for askRange, or a group for askExists
	word   int32 // for askValue, the field in Evaluation.words
	ask    ask
}

// Denials remembers for a few seconds which probes Redis denied one login, or
// lacks, so that ACL LOG is not flooded. The zero value is ready.
type Denials struct {
	memory, typ, pending, exists tick // until when
	length, ranged, content      [command.ModuleType + 1]tick
}

func (d *Denials) until(a ask, t command.Type) *tick {
	switch a {
	case askType:
		return &d.typ
	case askLength:
		return &d.length[t]
	case askRange:
		return &d.ranged[t]
	case askSample, askSparse, askFields, askValue:
		return &d.content[t]
	case askPending:
		return &d.pending
	case askExists:
		return &d.exists
	default:
		return &d.memory
	}
}

func (r *Evaluation) isDenied(a ask, t command.Type) bool {
	if d := r.client.Denials; d == nil || r.at >= *d.until(a, t) {
		return false
	}
	if a&(askType|askLength|askRange) != 0 { // the others only refine these
		r.fail("a probe was denied a moment ago")
	}
	return true
}

func (r *Evaluation) noteDenial(a ask, t command.Type) {
	if d := r.client.Denials; d != nil {
		*d.until(a, t) = r.at + deniedFor
	}
}

func (r *Evaluation) fail(cause string) { r.failures, r.cause = r.failures+1, cause }

func (r *Evaluation) subjectFor(at place) int32 {
	i := r.index.findOrAdd(at.id, len(r.subjects))
	if int(i) < len(r.subjects) {
		return i
	}
	r.subjects = append(r.subjects, subject{})
	s := &r.subjects[i]
	s.facts, s.sampled = noFacts, notKnown
	s.key, s.id, s.db = r.copies.copy(at.key), at.id, at.db
	if s.seen = r.judge.slot(at.id).id == at.id; s.seen && !r.writes.queued {
		if f := r.judge.recall(at.id, r.at); f != nil {
			s.facts, s.recalled = *f, true
		}
	}
	return i
}

// want asks a question about a subject, at most once, and reports whether an answer is to come.
func (r *Evaluation) want(i int32, a ask) bool {
	s := &r.subjects[i]
	if s.asked&a != 0 {
		return s.waiting&a != 0
	}
	if s.asked |= a; r.isDenied(a, s.assumed) {
		s.noMemory = s.noMemory || a == askMemory
		return false
	}
	s.waiting |= a
	r.wanted = append(r.wanted, question{target: i, ask: a})
	return true
}

// wantLength asks for the length, after the type if the command does not imply one.
func (r *Evaluation) wantLength(i int32, implied command.Type) bool {
	s := &r.subjects[i]
	switch {
	case s.length >= 0:
		return false
	case s.waiting&askLength != 0:
		return true
	case s.typ != command.AnyType:
		s.assumed = s.typ
	case implied == command.AnyType:
		return r.want(i, askType)
	default:
		s.assumed = implied
	}
	return s.assumed != command.ModuleType && s.notTypes&(1<<s.assumed) == 0 && r.want(i, askLength)
}

// wantLengthAgain is wantLength even if the length is known.
func (r *Evaluation) wantLengthAgain(i int32, implied command.Type) bool {
	s := &r.subjects[i]
	if s.length <= 0 || s.waiting&askLength != 0 || s.gaveUp() {
		return r.wantLength(i, implied)
	}
	s.asked &^= askLength
	return r.want(i, askLength)
}

// wantPending asks how many pending entries and consumers a key has, unless it is known to be no stream.
func (r *Evaluation) wantPending(i int32) bool {
	s := &r.subjects[i]
	return s.pending < 0 && (s.typ == command.Stream || s.typ == command.AnyType && s.asked&askType == 0) && r.want(i, askPending)
}

// Probes returns the next round of probes, or none once every verdict is
// reached. The result is valid until the next call.
func (r *Evaluation) Probes() []Probe {
	if r.asked == len(r.wanted) {
		r.wanted, r.asked = r.wanted[:0], 0
		r.advance()
	}
	r.round = r.wanted[r.asked:min(len(r.wanted), r.asked+maxRound)]
	r.asked += len(r.round)
	probes, buf := r.probes[:0], r.encoded[:0]
	for _, q := range r.round {
		var p Probe
		start := len(buf)
		switch q.ask {
		case askRange:
			it := &r.items[q.target]
			s := &r.subjects[r.refs[it.first].subject]
			buf, p = it.ranged.appendTo(buf, s.key), Probe{Key: s.key, DB: s.db, CountOnly: it.ranged.measureOnly}
		case askExists:
			buf, p.Key = r.wide.groups[q.target].appendExists(buf)
			p.DB = r.db
		case askNothing:
			buf, p = r.wide.appendIdleProbe(buf), Probe{Key: r.wide.head[r.wide.list.First], DB: r.db}
		default:
			s := &r.subjects[q.target]
			buf, p = r.appendProbe(buf, s, q), Probe{Key: s.key, DB: s.db, CountOnly: q.ask == askSample}
		}
		p.Request = buf[start:len(buf):len(buf)]
		probes = append(probes, p)
	}
	r.probes, r.encoded = probes, buf
	return probes
}

func (r *Evaluation) appendProbe(dst []byte, s *subject, q question) []byte {
	switch q.ask {
	case askMemory:
		dst = append(dst, "*3\r\n$6\r\nMEMORY\r\n$5\r\nUSAGE\r\n"...)
	case askConfirm:
		dst = redcon.AppendBulk(append(dst, "*5\r\n$6\r\nMEMORY\r\n$5\r\nUSAGE\r\n"...), s.key)
		return redcon.AppendBulkInt(append(dst, "$7\r\nSAMPLES\r\n"...), int64(s.samples))
	case askType:
		dst = append(dst, "*2\r\n$4\r\nTYPE\r\n"...)
	case askPending:
		dst = append(dst, "*3\r\n$5\r\nXINFO\r\n$6\r\nGROUPS\r\n"...)
	case askSample:
		return s.typ.AppendSample(dst, s.key, s.sampleSize(), s.length)
	case askSparse:
		return command.AppendTableProbe(dst, s.key)
	case askFields:
		dst = append(dst, "*2\r\n$5\r\nHKEYS\r\n"...)
	case askValue:
		return redcon.AppendBulk(redcon.AppendBulk(append(dst, "*3\r\n$7\r\nHSTRLEN\r\n"...), s.key), r.words[q.word])
	default:
		dst = redcon.AppendBulkString(append(dst, "*2\r\n"...), s.assumed.LengthCommand())
	}
	return redcon.AppendBulk(dst, s.key)
}

// Answer gives the outcome of the i-th probe of the last round.
func (r *Evaluation) Answer(i int, a Answer) {
	switch q := r.round[i]; q.ask {
	case askRange:
		r.answerRange(&r.items[q.target], &a)
	case askExists:
		r.answerExists(&r.wide.groups[q.target], &a)
	case askNothing:
	default:
		s := &r.subjects[q.target]
		if s.waiting &^= q.ask; r.learn(q, &a) {
			r.judge.remember(s, r.at)
		} else {
			r.probeFailed(s, q.ask, s.assumed, &a)
		}
	}
}

// learn adds an answer to its subject's facts. It returns false if that is not of the expected form.
func (r *Evaluation) learn(q question, a *Answer) bool {
	s := &r.subjects[q.target]
	kind, line := firstLine(a)
	n, isNumber := resp.ParseInt(line)
	isNumber = isNumber && kind == ':' && n >= 0
	switch {
	case isNumber && q.ask == askMemory:
		s.memory, s.sampled = n, n
	case isNumber && q.ask == askLength && (n > 0 || s.assumed == command.Stream): // which may be empty and exist
		s.length, s.typ = n, s.assumed
	case isNumber && q.ask == askLength, kind == '_', kind == '$' && n < 0, kind == '+' && string(line) == "none":
		s.facts, s.sampled, s.asked = missingKey, 0, askAll
	case isNumber && q.ask == askConfirm:
		s.memory, s.confirmed = n, true
	case isNumber && q.ask == askValue:
		s.answerValue(n)
	case kind == '+' && q.ask == askType:
		// A module sizes its value as it likes, and would do the same work again.
		s.typ = command.ParseType(line)
		s.confirmed = s.confirmed || s.typ == command.ModuleType
	case kind == '*' && q.ask == askPending:
		groups, _ := resp.ParseValue(a.Reply)
		s.pending = command.CountPending(groups)
	case kind == '-' && q.ask == askPending && bytes.HasPrefix(line, []byte("ERR no such key")):
		s.pending = 0
	case kind == '*' && q.ask == askSparse:
		s.sparse = command.ShowsLargeTable(a.Reply)
	case kind == '*' && q.ask == askFields:
		r.answerFields(q.target, a.Reply)
	case kind != '-' && !a.Lost && q.ask == askSample:
		s.content = share(a.Bytes, max(s.length, 0), s.sampleSize())
	default:
		return false
	}
	return true
}

// firstLine splits a reply into its type and the rest of its first line.
func firstLine(a *Answer) (kind byte, line []byte) {
	if a.Lost || len(a.Reply) < len("_\r\n") {
		return 0, nil
	}
	return a.Reply[0], a.Reply[1 : len(a.Reply)-2]
}

// probeFailed sorts out why a probe has no answer, and what is still worth asking.
func (r *Evaluation) probeFailed(s *subject, q ask, t command.Type, a *Answer) {
	kind, text := firstLine(a)
	code, _, _ := bytes.Cut(text, []byte(" "))
	switch {
	case a.Lost:
		r.fail("no connection to Redis")
	case kind != '-':
		r.fail("a probe's reply was not of the expected type")
	case string(code) == "WRONGTYPE" && q == askPending:
		s.pending = 0
		return
	case string(code) == "WRONGTYPE":
		s.notTypes |= 1 << t
		s.asked &^= askLength
		return
	case resp.KindOfError(text) == resp.NotLoggedIn:
		s.quiet = true
	case resp.KindOfError(text).Unavailable():
		r.noteDenial(q, t)
		s.noMemory = s.noMemory || q == askMemory
		r.fail(probeName(q, t) + " is denied or missing")
		return
	case string(code) == "ERR" && q == askRange: // the client's own range is malformed
		return
	default:
		r.fail(probeName(q, t) + " answered " + strconv.QuoteToASCII(string(code[:min(len(code), 32)])))
	}
	s.asked = askAll
}

func probeName(q ask, t command.Type) string {
	switch q {
	case askType:
		return "TYPE"
	case askLength:
		return t.LengthCommand()
	case askRange:
		return "the count of a range"
	case askPending:
		return "XINFO GROUPS"
	case askSample, askSparse, askFields, askValue:
		return "a sample of the elements"
	default:
		return "MEMORY USAGE"
	}
}
