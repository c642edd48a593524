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

// probeKind is a kind of probe, or a set of kinds.
type probeKind uint16

const (
	probeMemory probeKind = 1 << iota
	probeType
	probeLength
	probePending // of a stream's groups
	probeConfirm // MEMORY USAGE with more samples
	probeSample  // some of the elements
	probeSparse  // whether a hash's table is nearly empty
	probeFields  // the names of a hash's fields
	probeValue   // the length of one field's value
	probeRange   // belongs to an item, not to a key
	probeExists  // belongs to a group of a wide request's keys
	probeIdle    // has no use but to keep a wide request's evaluation going for another round

	allProbes    = probeExists - 1
	costlyProbes = probeConfirm | probeSample | probeFields | probeValue
)

// probedKey is one key that an Evaluation needs to know about, with the state of its probes.
type probedKey struct {
	facts
	dbKey
	sampled      int64 // the answer to probeMemory, which probeConfirm does not replace
	valueBytes   int64 // the answers to probeValue so far
	valuesLeft   int32
	samples      int32           // for probeConfirm
	notTypes     command.TypeSet // those that gave WRONGTYPE
	asked        probeKind       // probes that have been queued, or must not be
	waiting      probeKind       // probes whose answers are still to come
	assumed      command.Type    // the type whose length command probeLength sends
	seen         bool            // the Judge has probed it before
	sparse       bool            // its table is far too large for its elements
	fromCache    bool            // facts come from the Judge's cache, not from this evaluation's probes
	redisRejects bool            // the client is not logged in, so Redis will reject the command itself
}

// sizeFor bounds the key as a command sees it.
func (s *probedKey) sizeFor(e *command.Extent, class command.Class) (size, command.Type) {
	if s.notTypes&(1<<e.Type) != 0 {
		return size{}, command.AnyType
	}
	return s.size(e, class), s.typ
}

func (s *probedKey) dropCached() (dropped bool) {
	if !s.fromCache {
		return false
	}
	s.facts, s.fromCache = noFacts, false
	return true
}

// lastSeen returns what is known about a key, filled in from earlier
// evaluations. That may be out of date, so no verdict rests on it.
func (ev *Evaluation) lastSeen(i int32) facts {
	s := &ev.keys[i]
	f, m := s.facts, ev.judge.slot(s.id)
	if m.id != s.id || ev.at-m.at >= hintTTL {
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

// plannedProbe is a probe that has been asked for, before it is encoded.
type plannedProbe struct {
	target int32 // index of a key; of an item for probeRange; of a group for probeExists
	word   int32 // for probeValue, the field in Evaluation.words
	kind   probeKind
}

// Denials remembers for a few seconds which probes Redis denied one login, or
// lacks, so that ACL LOG is not flooded. The zero value is ready.
type Denials struct {
	memory, typ, pending, exists tick // until when
	length, ranged, content      [command.ModuleType + 1]tick
}

func (d *Denials) until(a probeKind, t command.Type) *tick {
	switch a {
	case probeType:
		return &d.typ
	case probeLength:
		return &d.length[t]
	case probeRange:
		return &d.ranged[t]
	case probeSample, probeSparse, probeFields, probeValue:
		return &d.content[t]
	case probePending:
		return &d.pending
	case probeExists:
		return &d.exists
	default:
		return &d.memory
	}
}

func (ev *Evaluation) isDenied(a probeKind, t command.Type) bool {
	if d := ev.client.Denials; d == nil || ev.at >= *d.until(a, t) {
		return false
	}
	if a&(probeType|probeLength|probeRange) != 0 { // the other probes are optional, so they do not count as failures
		ev.fail("a probe was denied a moment ago")
	}
	return true
}

func (ev *Evaluation) noteDenial(a probeKind, t command.Type) {
	if d := ev.client.Denials; d != nil {
		*d.until(a, t) = ev.at + deniedFor
	}
}

func (ev *Evaluation) fail(cause string) {
	ev.failures++
	ev.cause = cause
}

// addKey returns a key's position in ev.keys. If it is new, it is added, with any facts that are
// cached.
func (ev *Evaluation) addKey(at dbKey) int32 {
	i := ev.index.findOrAdd(at.id, len(ev.keys))
	if int(i) < len(ev.keys) {
		return i
	}
	ev.keys = append(ev.keys, probedKey{})
	s := &ev.keys[i]
	s.facts, s.sampled = noFacts, notKnown
	s.key, s.id, s.db = ev.copies.copy(at.key), at.id, at.db
	s.seen = ev.judge.slot(at.id).id == at.id
	if s.seen && !ev.writes.queued {
		if f := ev.judge.cachedFacts(at.id, ev.at); f != nil {
			s.facts, s.fromCache = *f, true
		}
	}
	return i
}

// want queues a probe of a key, at most once, and reports whether an answer is to come.
func (ev *Evaluation) want(i int32, a probeKind) bool {
	s := &ev.keys[i]
	if s.asked&a != 0 {
		return s.waiting&a != 0
	}
	s.asked |= a
	if ev.isDenied(a, s.assumed) {
		s.noMemory = s.noMemory || a == probeMemory
		return false
	}
	s.waiting |= a
	ev.wanted = append(ev.wanted, plannedProbe{target: i, kind: a})
	return true
}

// wantLength asks for the length, after the type if the command does not imply one.
func (ev *Evaluation) wantLength(i int32, implied command.Type) bool {
	s := &ev.keys[i]
	switch {
	case s.length >= 0:
		return false
	case s.waiting&probeLength != 0:
		return true
	case s.typ != command.AnyType:
		s.assumed = s.typ
	case implied == command.AnyType:
		return ev.want(i, probeType)
	default:
		s.assumed = implied
	}
	return s.assumed != command.ModuleType && s.notTypes&(1<<s.assumed) == 0 && ev.want(i, probeLength)
}

// wantLengthAgain is wantLength even if the length is known.
func (ev *Evaluation) wantLengthAgain(i int32, implied command.Type) bool {
	s := &ev.keys[i]
	if s.length <= 0 || s.waiting&probeLength != 0 || s.gaveUp() {
		return ev.wantLength(i, implied)
	}
	s.asked &^= probeLength
	return ev.want(i, probeLength)
}

// wantPending asks how many pending entries and consumers a key has, unless it is known to be no stream.
func (ev *Evaluation) wantPending(i int32) bool {
	s := &ev.keys[i]
	mayBeStream := s.typ == command.Stream || s.typ == command.AnyType && s.asked&probeType == 0
	return s.pending < 0 && mayBeStream && ev.want(i, probePending)
}

// Probes returns the next round of probes, or none once every verdict is
// reached. The result is valid until the next call.
func (ev *Evaluation) Probes() []Probe {
	if ev.asked == len(ev.wanted) {
		ev.wanted, ev.asked = ev.wanted[:0], 0
		ev.advance()
	}
	ev.round = ev.wanted[ev.asked:min(len(ev.wanted), ev.asked+maxRound)]
	ev.asked += len(ev.round)
	probes, buf := ev.probes[:0], ev.encoded[:0]
	for _, q := range ev.round {
		var p Probe
		start := len(buf)
		switch q.kind {
		case probeRange:
			it := &ev.items[q.target]
			s := &ev.keys[ev.refs[it.first].keyPos]
			buf, p = it.ranged.appendTo(buf, s.key), Probe{Key: s.key, DB: s.db, CountOnly: it.ranged.measureOnly}
		case probeExists:
			buf, p.Key = ev.wide.groups[q.target].appendExists(buf)
			p.DB = ev.db
		case probeIdle:
			buf, p = ev.wide.appendIdleProbe(buf), Probe{Key: ev.wide.head[ev.wide.list.First], DB: ev.db}
		default:
			s := &ev.keys[q.target]
			buf, p = ev.appendProbe(buf, s, q), Probe{Key: s.key, DB: s.db, CountOnly: q.kind == probeSample}
		}
		p.Request = buf[start:len(buf):len(buf)]
		probes = append(probes, p)
	}
	ev.probes, ev.encoded = probes, buf
	return probes
}

func (ev *Evaluation) appendProbe(dst []byte, s *probedKey, q plannedProbe) []byte {
	switch q.kind {
	case probeMemory:
		dst = append(dst, "*3\r\n$6\r\nMEMORY\r\n$5\r\nUSAGE\r\n"...)
	case probeConfirm:
		dst = redcon.AppendBulk(append(dst, "*5\r\n$6\r\nMEMORY\r\n$5\r\nUSAGE\r\n"...), s.key)
		return redcon.AppendBulkInt(append(dst, "$7\r\nSAMPLES\r\n"...), int64(s.samples))
	case probeType:
		dst = append(dst, "*2\r\n$4\r\nTYPE\r\n"...)
	case probePending:
		dst = append(dst, "*3\r\n$5\r\nXINFO\r\n$6\r\nGROUPS\r\n"...)
	case probeSample:
		return s.typ.AppendSample(dst, s.key, s.sampleSize(), s.length)
	case probeSparse:
		return command.AppendTableProbe(dst, s.key)
	case probeFields:
		dst = append(dst, "*2\r\n$5\r\nHKEYS\r\n"...)
	case probeValue:
		return redcon.AppendBulk(redcon.AppendBulk(append(dst, "*3\r\n$7\r\nHSTRLEN\r\n"...), s.key), ev.words[q.word])
	default:
		dst = redcon.AppendBulkString(append(dst, "*2\r\n"...), s.assumed.LengthCommand())
	}
	return redcon.AppendBulk(dst, s.key)
}

// Answer gives the outcome of the i-th probe of the last round.
func (ev *Evaluation) Answer(i int, a Answer) {
	switch q := ev.round[i]; q.kind {
	case probeRange:
		ev.answerRange(&ev.items[q.target], &a)
	case probeExists:
		ev.answerExists(&ev.wide.groups[q.target], &a)
	case probeIdle:
	default:
		s := &ev.keys[q.target]
		s.waiting &^= q.kind
		if ev.learn(q, &a) {
			ev.judge.cacheFacts(s, ev.at)
		} else {
			ev.probeFailed(s, q.kind, s.assumed, &a)
		}
	}
}

// learn adds an answer to its key's facts. It returns false if that is not of the expected form.
func (ev *Evaluation) learn(q plannedProbe, a *Answer) bool {
	s := &ev.keys[q.target]
	kind, line := firstLine(a)
	n, isNumber := resp.ParseInt(line)
	isNumber = isNumber && kind == ':' && n >= 0
	switch {
	case isNumber && q.kind == probeMemory:
		s.memory, s.sampled = n, n
	case isNumber && q.kind == probeLength && (n > 0 || s.assumed == command.Stream): // only a stream can exist and be empty
		s.length, s.typ = n, s.assumed
	case isNumber && q.kind == probeLength, kind == '_', kind == '$' && n < 0, kind == '+' && string(line) == "none":
		// Each of these replies means that the key does not exist.
		s.facts, s.sampled = missingKey, 0
		s.asked = allProbes
	case isNumber && q.kind == probeConfirm:
		s.memory, s.confirmed = n, true
	case isNumber && q.kind == probeValue:
		s.answerValue(n)
	case kind == '+' && q.kind == probeType:
		// A module computes MEMORY USAGE in its own way, so more samples would only repeat the work.
		s.typ = command.ParseType(line)
		s.confirmed = s.confirmed || s.typ == command.ModuleType
	case kind == '*' && q.kind == probePending:
		groups, _ := resp.ParseValue(a.Reply)
		s.pending = command.CountPending(groups)
	case kind == '-' && q.kind == probePending && bytes.HasPrefix(line, []byte("ERR no such key")):
		s.pending = 0
	case kind == '*' && q.kind == probeSparse:
		s.sparse = command.ShowsLargeTable(a.Reply)
	case kind == '*' && q.kind == probeFields:
		ev.answerFields(q.target, a.Reply)
	case kind != '-' && !a.Lost && q.kind == probeSample:
		s.answerSample(a.Bytes)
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
func (ev *Evaluation) probeFailed(s *probedKey, q probeKind, t command.Type, a *Answer) {
	kind, text := firstLine(a)
	code, _, _ := bytes.Cut(text, []byte(" "))
	switch {
	case a.Lost:
		ev.fail("no connection to Redis")
	case kind != '-':
		ev.fail("a probe's reply was not of the expected type")
	case string(code) == "WRONGTYPE" && q == probePending:
		s.pending = 0
		return
	case string(code) == "WRONGTYPE":
		s.notTypes |= 1 << t
		s.asked &^= probeLength
		return
	case resp.KindOfError(text) == resp.NotLoggedIn:
		s.redisRejects = true
	case resp.KindOfError(text).Unavailable():
		ev.noteDenial(q, t)
		s.noMemory = s.noMemory || q == probeMemory
		ev.fail(probeName(q, t) + " is denied or missing")
		return
	case string(code) == "ERR" && q == probeRange: // the client's own range is malformed
		return
	default:
		ev.fail(probeName(q, t) + " answered " + strconv.QuoteToASCII(string(code[:min(len(code), 32)])))
	}
	s.asked = allProbes // send nothing more about this key
}

func probeName(q probeKind, t command.Type) string {
	switch q {
	case probeType:
		return "TYPE"
	case probeLength:
		return t.LengthCommand()
	case probeRange:
		return "the count of a range"
	case probePending:
		return "XINFO GROUPS"
	case probeSample, probeSparse, probeFields, probeValue:
		return "a sample of the elements"
	default:
		return "MEMORY USAGE"
	}
}
