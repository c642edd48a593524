package rules

import (
	"bytes"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/command"
	"github.com/respguard/respguard/internal/resp"
)

const (
	// maxRound keeps one client's probes from holding up a link for long.
	maxRound = 1024
	// deniedFor is how long a probe that Redis denied or lacks is not sent again.
	deniedFor = tick(5 * time.Second)
)

// ask is a kind of probe, or a set of kinds.
type ask uint8

const (
	askMemory ask = 1 << iota
	askType
	askLength
	askConfirm // MEMORY USAGE with more samples
	askRange   // belongs to an item, not to a key
	askAll     = askMemory | askType | askLength | askConfirm | askRange
)

// subject is one key that a Review needs to know about.
type subject struct {
	facts
	key      []byte
	id       keyID
	db       int
	samples  int64           // for askConfirm
	notTypes command.TypeSet // those that gave WRONGTYPE
	assumed  command.Type    // for askLength
	asked    ask             // sent once, or not to be sent
	pending  ask
	recalled bool // facts come from the Judge's memory
	quiet    bool // Redis will turn the command itself down
}

type question struct {
	target int32 // a subject, or an item for askRange
	ask    ask
}

// Denials remembers for a few seconds which probes Redis denied one login, or
// lacks, so that ACL LOG is not flooded. The zero value is ready.
type Denials struct {
	memory, typ    tick // until when
	length, ranged [command.ModuleType + 1]tick
}

func (d *Denials) until(a ask, t command.Type) *tick {
	switch a {
	case askType:
		return &d.typ
	case askLength:
		return &d.length[t]
	case askRange:
		return &d.ranged[t]
	default:
		return &d.memory
	}
}

func (r *Review) isDenied(a ask, t command.Type) bool {
	if d := r.client.Denials; d == nil || r.at >= *d.until(a, t) {
		return false
	}
	if a != askMemory && a != askConfirm { // the length alone will do
		r.fail("a probe was denied a moment ago")
	}
	return true
}

func (r *Review) fail(cause string) { r.failures, r.cause = r.failures+1, cause }

func (r *Review) subjectFor(at place, id keyID) int32 {
	i := r.index.findOrAdd(id, len(r.subjects))
	if int(i) == len(r.subjects) {
		r.subjects = append(r.subjects, subject{facts: noFacts, key: r.copies.copy(at.key), id: id, db: at.db})
		if f := r.judge.recall(id, r.at); f != nil && !r.ledger.queued {
			r.subjects[i].facts, r.subjects[i].recalled = *f, true
		}
	}
	return i
}

// want asks a question about a subject, at most once, and reports whether an answer is to come.
func (r *Review) want(i int32, a ask) bool {
	s := &r.subjects[i]
	if s.asked&a != 0 {
		return s.pending&a != 0
	}
	if s.asked |= a; r.isDenied(a, s.assumed) {
		s.noMemory = s.noMemory || a == askMemory
		return false
	}
	s.pending |= a
	r.wanted = append(r.wanted, question{i, a})
	return true
}

// wantLength asks for the length, after the type if the command does not imply one.
func (r *Review) wantLength(i int32, implied command.Type) bool {
	s := &r.subjects[i]
	switch {
	case s.length >= 0:
		return false
	case s.pending&askLength != 0:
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

// Probes returns the next round of probes, or none once every verdict is
// reached. The result is valid until the next call.
func (r *Review) Probes() []Probe {
	if r.asked == len(r.wanted) {
		r.wanted, r.asked = r.wanted[:0], 0
		r.advance()
	}
	r.round = r.wanted[r.asked:min(len(r.wanted), r.asked+maxRound)]
	r.asked += len(r.round)
	probes, buf := r.probes[:0], r.encoded[:0]
	for _, q := range r.round {
		start, countOnly := len(buf), false
		var s *subject
		if q.ask == askRange {
			it := &r.items[q.target]
			s, countOnly = &r.subjects[r.refs[it.first].subject], it.Measure == command.Tried
			buf = it.ranged.appendTo(buf)
		} else {
			s = &r.subjects[q.target]
			buf = s.appendProbe(buf, q.ask)
		}
		probes = append(probes, Probe{Key: s.key, Request: buf[start:len(buf):len(buf)], DB: s.db, CountOnly: countOnly})
	}
	r.probes, r.encoded = probes, buf
	return probes
}

func (s *subject) appendProbe(dst []byte, a ask) []byte {
	switch a {
	case askMemory:
		dst = append(dst, "*3\r\n$6\r\nMEMORY\r\n$5\r\nUSAGE\r\n"...)
	case askConfirm:
		dst = redcon.AppendBulk(append(dst, "*5\r\n$6\r\nMEMORY\r\n$5\r\nUSAGE\r\n"...), s.key)
		return redcon.AppendBulkInt(append(dst, "$7\r\nSAMPLES\r\n"...), s.samples)
	case askType:
		dst = append(dst, "*2\r\n$4\r\nTYPE\r\n"...)
	default:
		dst = redcon.AppendBulkString(append(dst, "*2\r\n"...), s.assumed.LengthCommand())
	}
	return redcon.AppendBulk(dst, s.key)
}

// Answer gives the outcome of the i-th probe of the last round.
func (r *Review) Answer(i int, a Answer) {
	q := r.round[i]
	if q.ask == askRange {
		r.answerRange(&r.items[q.target], &a)
		return
	}
	s := &r.subjects[q.target]
	s.pending &^= q.ask
	kind, line := firstLine(&a)
	n, isNumber := resp.ParseInt(line)
	isNumber = isNumber && kind == ':' && n >= 0
	switch {
	case isNumber && q.ask == askLength && n > 0:
		s.length, s.typ = n, s.assumed
	case isNumber && q.ask == askLength && s.assumed == command.Stream: // may be empty and exist
		s.length = 0
	case isNumber && q.ask == askLength, kind == '_', kind == '$' && n < 0, kind == '+' && string(line) == "none":
		s.facts, s.asked = missingKey, askAll
	case isNumber && q.ask != askType:
		s.memory, s.confirmed = n, q.ask == askConfirm
	case kind == '+' && q.ask == askType:
		s.typ = command.ParseType(line)
	default:
		r.probeFailed(s, q.ask, s.assumed, &a)
		return
	}
	*r.judge.slot(s.id) = remembered{s.id, r.at, s.facts}
}

// firstLine splits a reply into its type and the rest of its first line.
func firstLine(a *Answer) (kind byte, line []byte) {
	if a.Lost || len(a.Reply) < len("_\r\n") {
		return 0, nil
	}
	return a.Reply[0], a.Reply[1 : len(a.Reply)-2]
}

// probeFailed sorts out why a probe has no answer, and what is still worth asking.
func (r *Review) probeFailed(s *subject, q ask, t command.Type, a *Answer) {
	kind, text := firstLine(a)
	code, _, _ := bytes.Cut(text, []byte(" "))
	switch {
	case a.Lost:
		r.fail("no connection to Redis")
	case kind != '-':
		r.fail("a probe's reply was not of the expected type")
	case string(code) == "WRONGTYPE":
		s.notTypes |= 1 << t
		s.asked &^= askLength
		return
	case string(code) == "NOAUTH":
		s.quiet = true
	case lacksCommand(code, text):
		if d := r.client.Denials; d != nil {
			*d.until(q, t) = r.at + deniedFor
		}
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

// lacksCommand tells a command that is denied or missing from a key that is denied.
func lacksCommand(code, text []byte) bool {
	if string(code) == "NOPERM" {
		return bytes.HasSuffix(text, []byte("command"))
	}
	text = bytes.ToLower(text)
	return string(code) == "ERR" && (bytes.Contains(text, []byte("unknown")) || bytes.Contains(text, []byte("support")) ||
		bytes.Contains(text, []byte("not allowed")))
}

func probeName(q ask, t command.Type) string {
	switch q {
	case askType:
		return "TYPE"
	case askLength:
		return t.LengthCommand()
	case askRange:
		return "the count of a range"
	default:
		return "MEMORY USAGE"
	}
}
