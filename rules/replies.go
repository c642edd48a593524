package rules

import (
	"crypto/sha1"
	"encoding/hex"
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// reportedReads counts reads that were logged before they ran, so that their
// replies are not logged as well. A collision only repeats a line.
type reportedReads [256]struct {
	id    keyID
	count int
}

func (t *reportedReads) add(spec *command.Spec, f *Finding) {
	if f.Rule != config.RuleBigRead || spec.Cost == nil || spec.Cost.Class != command.CostlyRead {
		return
	}
	id := idOf(f.Key, spec.ID)
	slot := &t[(id>>32)%keyID(len(t))]
	if slot.id != id {
		slot.id, slot.count = id, 0
	}
	slot.count++
}

func (t *reportedReads) take(spec *command.Spec, key []byte) bool {
	id := idOf(key, spec.ID)
	slot := &t[(id>>32)%keyID(len(t))]
	if slot.id != id || slot.count == 0 {
		return false
	}
	slot.count--
	return true
}

// InspectReply returns the big keys that a reply shows, and notes a read whose
// reply was larger than its estimate. The result is valid until the next call and aliases args.
func (j *Judge) InspectReply(spec *command.Spec, args [][]byte, reply *resp.Shape, c *Client, now time.Time) []Finding {
	p := j.guard.Policy()
	j.findings = reuse(j.findings)
	if !p.bigRead.isOn() || reply.Type == '-' || !spec.Accepts(len(args)) {
		return nil
	}
	j.noteStringsIn(spec, args, reply, c.DB, now)
	switch {
	case reply.Type == ':':
		j.inspectLength(p, spec, args, reply.Integer)
	case spec.Flags.Has(command.Script):
		if f, isBig := p.describeReply(reply, reply.Elements, p.big.bytes); isBig {
			f.Key, f.Subject = j.scriptName(spec, args), Script
			j.findings = append(j.findings, f)
		}
	case spec.Flags.Has(command.ReplyPerKey):
		for _, part := range reply.Parts {
			if isString(part.Type) && part.Bytes > p.big.bytes && part.Index+1 < len(args) && !j.reported.take(spec, args[part.Index+1]) {
				j.found(spec, args[part.Index+1], Finding{Bytes: part.Bytes})
			}
		}
	case spec.Cost != nil && spec.Cost.Class == command.StreamTail:
		j.inspectTail(p, spec, args, reply)
	default:
		j.inspectKeyed(p, spec, args, reply, c, now)
	}
	return j.findings
}

// inspectLength notices a big key by its length, which is how a queue that only grows shows itself.
func (j *Judge) inspectLength(p *Policy, spec *command.Spec, args [][]byte, length int64) {
	switch {
	case !spec.Flags.Has(command.ReplyIsLength):
	case spec.Type == command.String && length > p.big.bytes:
		j.found(spec, args[1], Finding{Bytes: length})
	case spec.Type != command.String && length > p.big.elements:
		j.found(spec, args[1], Finding{Elements: length})
	}
	if len(j.findings) > 0 && spec.Flags.Has(command.Write) {
		j.findings[0].Rule = config.RuleBigValue
		if !p.bigValue.isOn() {
			j.findings = j.findings[:0]
		}
	}
}

func (j *Judge) found(spec *command.Spec, key []byte, f Finding) {
	f.Rule, f.Key, f.Type = config.RuleBigRead, key, spec.Type.String()
	j.findings = append(j.findings, f)
}

func isString(kind byte) bool { return kind == '$' || kind == '=' }

// scriptName returns the SHA of the script that a request runs, or the name of its function.
func (j *Judge) scriptName(spec *command.Spec, args [][]byte) []byte {
	if _, form := spec.ScriptIn(args); form != command.ScriptText {
		return args[1]
	}
	sum := sha1.Sum(args[1])
	return hex.AppendEncode(j.sha[:0], sum[:])
}

// describeReply sums up a reply of the given number of elements, and reports whether it shows a big key.
func (p *Policy) describeReply(reply *resp.Shape, elements, stringBytes int64) (f Finding, isBig bool) {
	f = Finding{Rule: config.RuleBigRead, Bytes: reply.Bytes}
	if isString(reply.Type) {
		return f, reply.Bytes > stringBytes
	}
	f.Elements = elements
	for _, part := range reply.Parts {
		isBig = isBig || (isString(part.Type) && part.Bytes > stringBytes)
		f.Elements = max(f.Elements, part.Elements)
	}
	return f, isBig || f.Elements > p.big.elements || reply.Bytes > p.bigRead.limits.bytes
}

// inspectKeyed looks at a reply that comes from one key.
func (j *Judge) inspectKeyed(p *Policy, spec *command.Spec, args [][]byte, reply *resp.Shape, c *Client, now time.Time) {
	d := &j.demand
	key, elements, stringBytes := spec.FirstKey(args), reply.Elements, p.big.bytes
	costed := demandOf(spec, d, args)
	if costed {
		key = d.First
		if d.First != d.Last {
			return // which key it came from is not known
		}
		if d.Paired && reply.Type == '*' && c.Protocol != 3 {
			elements /= 2
		}
	} else if elements < int64(len(args)) {
		elements = 0 // one item for each argument says nothing about the key
	}
	if key == 0 || (!costed && !spec.Flags.Has(command.SingleKey) && spec.KeyCount(args, len(args)) > 1) {
		return
	}
	if spec.Type == command.AnyType && isString(reply.Type) {
		stringBytes = p.bigRead.limits.bytes // a serialised value, not a string
	}
	if costed && reply.Bytes > p.bigRead.limits.bytes && isRepeatable(spec, d) && d.Measure != command.Fixed {
		j.noteOversized(spec, args, elements, reply.Bytes, c, now)
	}
	if costed && spec.Cost.Class == command.CursorStep && reply.Bytes <= p.bigRead.limits.bytes {
		return // a step is no measure of its key
	}
	if f, isBig := p.describeReply(reply, elements, stringBytes); isBig && (!costed || !j.reported.take(spec, args[key])) {
		j.found(spec, args[key], f)
	}
}

// noteOversized remembers the reply to j.demand, unless the client is allowed that much.
func (j *Judge) noteOversized(spec *command.Spec, args [][]byte, elements, bytes int64, c *Client, now time.Time) {
	g, d, at := j.guard, &j.demand, j.guard.tick(now)
	if bytes <= j.allowDemand(g.Policy().bigRead, &keyAccess{spec: spec, client: c, db: c.DB, now: now}, args).bytes {
		return
	}
	read := &oversizedRead{
		key: idOf(args[d.First], c.DB), request: hashWords(uint64(spec.ID), args[1:]), evidence: byReply,
		until: at + replyRememberedFor, cost: size{elements, elements, bytes, bytes}, keys: lengthOnly(notKnown),
	}
	fromStart := (d.Measure == command.Whole && d.Offset == 0 && d.Times == 1) ||
		(d.Measure == command.Span && d.Start == 0 && d.Stop >= -1)
	if earlier := g.oversized.find(read.key, read.request, at); fromStart && elements > 0 && elements < d.Cap {
		read.keys.length = elements // the reply was the whole key
	} else if earlier != nil {
		read.keys = earlier.keys // probed just before this read
	}
	if read.keys.length == notKnown {
		read.evidence = byReplyAlone
	}
	g.oversized.note(read)
}

// inspectTail looks at the reply of XREAD or XREADGROUP. It leaves out streams
// with no entries, so a part can be tied to its key only if all have some, or
// else is put down to the first.
func (j *Judge) inspectTail(p *Policy, spec *command.Spec, args [][]byte, reply *resp.Shape) {
	d := &j.demand
	if !spec.Demand(d, args) {
		return
	}
	for _, part := range reply.Parts {
		f, stream := Finding{Bytes: part.Bytes}, part.Index
		isBig := part.Bytes > p.bigTailBytes() && d.Cap > p.big.elements
		if reply.Type == '%' {
			f.Elements, stream, isBig = part.Elements, part.Index/2, part.Elements > p.big.elements
		}
		if reply.Elements != int64(d.Last-d.First+1) {
			stream = 0
		}
		if isBig || part.Bytes > p.bigRead.limits.bytes {
			j.found(spec, args[d.First+stream], f)
		}
	}
}
