package rules

import (
	"time"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

// InspectHead judges a request that has begun to arrive, by its first words and the size that it has
// declared so far. If it returns no refusal, mayAct says whether a rule may yet stop the request.
func (j *Judge) InspectHead(spec *command.Spec, head [][]byte, size, argc int64, c *Client, now time.Time) (refusal *Verdict, mayAct bool) {
	p := j.guard.Policy()
	if p.observe {
		return nil, false
	}
	v := j.judgeOperands(p, spec, head, int(argc), c, now)
	mayAct = v != nil && v.Action != Pass
	if !mayAct && p.bigValue.action == config.Block && spec.StoresValues() {
		limit := j.valueAllowance(p, spec, head, c, now).bytes
		mayAct = limit != unbounded
		if size > limit {
			v = j.inspectValues(p, spec, head, size, argc, c, now)
		}
	}
	if v != nil && v.Action == Refuse {
		return v, true
	}
	return nil, mayAct
}

func (j *Judge) valueAllowance(p *Policy, spec *command.Spec, args [][]byte, c *Client, now time.Time) allowance {
	if p.bigValue.exemptions.count == 0 {
		return allowance{limits: p.bigValue.limits}
	}
	return p.bigValue.allowAll(&keyAccess{spec: spec, client: c, db: c.DB, now: now}, args, j.keysOf(spec, args))
}

// InspectRequest applies big_value and the limit on operands to a request of argc words that takes
// size bytes on the wire. args may be only its first few words. The verdict is valid until the next
// call and aliases args.
func (j *Judge) InspectRequest(spec *command.Spec, args [][]byte, size, argc int64, c *Client, now time.Time) *Verdict {
	p := j.guard.Policy()
	v := j.inspectValues(p, spec, args, size, argc, c, now)
	if v.Action != Pass || p.watching[spec.ID] == always { // an Evaluation has counted its operands
		return v
	}
	wide := j.judgeOperands(p, spec, args, int(argc), c, now)
	if wide == nil {
		return v
	}
	if wide.Action == Pass {
		wide.Findings = append(wide.Findings, v.Findings...)
	}
	return wide
}

func (j *Judge) inspectValues(p *Policy, spec *command.Spec, args [][]byte, size, argc int64, c *Client, now time.Time) *Verdict {
	if !spec.StoresValues() || !spec.Accepts(int(argc)) {
		return passed
	}
	j.payloads, j.findings = spec.AppendPayloads(reuse(j.payloads), args, int(argc)), reuse(j.findings)
	if len(j.payloads) == 0 {
		return passed
	}
	unseen := unseenBytes(args, size, argc)
	total, largest := unseen, Finding{}
	for i := range j.payloads {
		w := &j.payloads[i]
		f, isBig := p.describeWrite(spec, args, w, unseenShare(spec, w, unseen, len(args), int(argc)))
		total += framedBytes(args, w)
		if f.Bytes >= largest.Bytes {
			largest = f
		}
		if spec.Type == command.String {
			j.noteString(f.Key, f.Bytes, c.DB, now)
		}
		if isBig {
			j.findings = append(j.findings, f)
		}
	}
	if !p.bigValue.isOn() {
		return passed
	}
	if last := j.payloads[len(j.payloads)-1].Last; last < len(args) && unseen == 0 {
		total -= bulkBytes(int64(len(args[last]))) - int64(len(args[last])) // a lone value counts as its length
	}
	j.verdict = Verdict{Rule: config.RuleBigValue}
	if total > p.bigValue.limits.bytes {
		j.judgeOversized(p, spec, total, j.valueAllowance(p, spec, args, c, now).bytes, largest)
	}
	j.verdict.Findings = j.findings
	j.payloads, j.findings = reuse(j.payloads), reuse(j.findings)
	return &j.verdict
}

func (j *Judge) judgeOversized(p *Policy, spec *command.Spec, total, limit int64, largest Finding) {
	if total <= limit {
		return
	}
	if len(j.findings) == 0 {
		j.findings = append(j.findings, largest)
	}
	j.verdict.Cost.Bytes = total
	if p.bigValue.action == config.Block {
		j.verdict.Action, j.verdict.Observe, j.verdict.Refusal = Refuse, p.observe, oversizedText(spec, limit)
	}
}

// describeWrite sums up what a request stores under one key, of which unseen
// bytes are not in args, and reports whether that shows a big key.
func (p *Policy) describeWrite(spec *command.Spec, args [][]byte, w *command.Payload, unseen int64) (f Finding, isBig bool) {
	f = Finding{Rule: config.RuleBigValue, Key: args[w.Key], Type: spec.Type.String(), Bytes: w.Bytes(args) + unseen}
	if w.Elements > p.big.elements {
		f.Elements = w.Elements
	}
	var longest []byte
	for i := w.First; i <= w.Last && i < len(args); i++ {
		if len(args[i]) > len(longest) {
			longest = args[i]
		}
	}
	f.JSON = int64(len(longest)) > unseen && (longest[0] == '{' || longest[0] == '[')
	average := unseen / int64(max(w.Last+1-max(len(args), w.First), 1))
	return f, f.Elements > 0 || max(int64(len(longest)), average) > p.big.bytes
}

// framedBytes returns what a payload takes on the wire, as far as args holds
// it. The part that has only been declared cannot be counted any other way.
func framedBytes(args [][]byte, w *command.Payload) (n int64) {
	for i := w.First; i <= w.Last && i < len(args); i++ {
		n += bulkBytes(int64(len(args[i])))
	}
	return n
}

// unseenShare returns how much of the unseen data belongs to a payload: all of
// it, or an even share where other keys follow.
func unseenShare(spec *command.Spec, w *command.Payload, unseen int64, seen, argc int) int64 {
	switch {
	case w.Last < seen:
		return 0
	case spec.Flags.Has(command.SingleKey):
		return unseen
	}
	return unseen / int64(max((argc-w.Key)/(w.Last-w.Key+1), 1))
}

// unseenBytes returns the size on the wire of the words that args lacks, less the framing of one.
func unseenBytes(args [][]byte, size, argc int64) int64 {
	if int64(len(args)) >= argc {
		return 0
	}
	rest := size - headerBytes(argc)
	for _, arg := range args {
		rest -= bulkBytes(int64(len(arg)))
	}
	n := max(rest-headerBytes(rest)-2, 0)
	if bulkBytes(n+1) <= rest {
		n++
	}
	return n
}

func bulkBytes(length int64) int64 { return headerBytes(length) + length + int64(len("\r\n")) }

func headerBytes(n int64) int64 {
	size := int64(len("$0\r\n"))
	for ; n >= 10; n /= 10 {
		size++
	}
	return size
}
