package rules

import (
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// This file keeps track of the strings that are above max_bytes. GET is too common to probe, so only
// a key that has shown itself to be big is marked, and only its reads are judged, by a fresh STRLEN.

func bigStringID(key []byte, db int) markID { return markID{name: idOf(key, 0), db: db} }

// noteString takes the least length that a reply or a write has shown a string to have.
func (j *Judge) noteString(key []byte, length int64, db int, now time.Time) {
	p := j.guard.Policy()
	if length <= p.maxStringBytes {
		return
	}
	if id := bigStringID(key, db); p.marks.find(key, id) == nil {
		j.guard.addMark(key, mark{markID: id, at: j.guard.tick(now)})
	}
}

// noteStringsIn is noteString for what a reply shows. A script that returns a long string has most
// likely read it from its first key; if not, the next STRLEN removes the mark.
func (j *Judge) noteStringsIn(spec *command.Spec, args [][]byte, reply *resp.Shape, db int, now time.Time) {
	switch key := firstKey(spec, args); {
	case key == nil || spec.Type != command.String && !spec.Flags.Has(command.Script):
	case isString(reply.Type):
		j.noteString(key, reply.Bytes, db, now)
	case reply.Type == ':' && spec.Flags.Has(command.ReplyIsLength):
		j.noteString(key, reply.Integer, db, now)
	case spec.Flags.Has(command.ReplyPerKey):
		for _, part := range reply.Parts {
			if part.Index+1 < len(args) {
				j.noteString(args[part.Index+1], part.Bytes, db, now)
			}
		}
	}
}

// noteExtension is noteString for a write at an offset.
func (j *Judge) noteExtension(spec *command.Spec, args [][]byte, db int, now time.Time) {
	if spec.Demand(&j.demand, args) {
		j.noteString(args[1], j.demand.Cap, db, now)
	}
}

// unmarkSmallStrings removes the marks of an item's keys that a probe has found to be big no longer.
// A new mark stays, since the write that it comes from may not have reached Redis yet.
func (ev *Evaluation) unmarkSmallStrings(it *item) {
	for _, k := range ev.refs[it.first:it.end] {
		if k.keyPos == exempt || k.writeEffect != nil {
			continue
		}
		s, p := &ev.keys[k.keyPos], ev.judge.guard.Policy()
		isSmall := s.length >= 0 && s.length <= p.maxStringBytes || s.notTypes != 0
		if m := p.marks.find(s.key, bigStringID(s.key, s.db)); isSmall && m != nil && ev.at-m.at > maxWriteDelay {
			ev.judge.guard.removeMark(m.markID)
		}
	}
}
