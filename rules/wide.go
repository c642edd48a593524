package rules

import (
	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// WideArgs is the most words of a watched command that Add takes. A longer one goes to AddWide.
const WideArgs = 1 + maxProbedKeys

// What one round may do for a wide request, so that neither the loop nor Redis is held for long.
const (
	maxSkippedWords = 1 << 16
	maxMatchedKeys  = 2048 // against exemptions
	maxTailWords    = 64   // more options than that after the keys can only be repeats
)

// wideStage is a step in judging a wide request. They run in this order.
type wideStage uint8

const (
	matchingDenied wideStage = iota // its keys, against the exemptions from the denied list
	readingOptions                  // which follow its keys
	matchingLimits                  // its keys, against the exemptions from its rule
	measuringKeys
	judgedAsUsual // its cost depends on only a few of its keys, so the usual rounds take over
)

// wideRequest is a watched command with too many keys to hold in parsed form.
// Its keys are read from the encoded request, some in each round.
type wideRequest struct {
	stage wideStage
	list  command.KeyList
	start cursor   // at its first word
	at    cursor   // where the stage has got to
	head  [][]byte // up to the list's first command.KeptKeys
	tail  [][]byte // what follows the list, abridged
	skip  int      // index of the next word of the tail
	first int      // the index of the first key that its cost depends on
	argc  int

	lowest allowance // among the keys matched so far
	keyBatches
}

func (w *wideRequest) bytes() int {
	if w == nil {
		return 0
	}
	return bytesOf(w.head) + bytesOf(w.tail) + bytesOf(w.groups) + bytesOf(w.main.Key)
}

// cursor is a position among the words of a well-formed request.
type cursor struct {
	rest  []byte
	index int // of the next word
}

func (c *cursor) next() []byte {
	words := resp.Words{Rest: c.rest}
	word, _ := words.Next()
	c.rest, c.index = words.Rest, c.index+1
	return word
}

// seek moves towards the word at index, and reports whether it has got there or to the end.
func (c *cursor) seek(index int) bool {
	for range maxSkippedWords {
		if c.index >= index || len(c.rest) == 0 {
			return true
		}
		c.next()
	}
	return false
}

// AddWide takes a watched command of argc words, more than WideArgs, as the only
// command of the evaluation. head is its first words and is read only during the
// call. raw is the whole request in RESP, and must stay as it is until Release.
func (ev *Evaluation) AddWide(spec *command.Spec, head [][]byte, argc int, raw []byte) {
	list := spec.KeyList(head, argc)
	needsAllKeys := ev.policy.denies[spec.ID] || spec.Cost != nil && !spec.Cost.OnlyBigStrings
	if !needsAllKeys || list.First > WideArgs || spec.KeyCount(head, argc) <= maxProbedKeys {
		if ev.policy.Watches(spec, head) {
			ev.addItem(spec, head, argc)
		}
		return
	}
	w := &wideRequest{list: list, argc: argc, start: cursor{rest: resp.WordsOf(raw).Rest}}
	w.at = w.start
	for w.at.index < list.First+command.KeptKeys {
		w.head = append(w.head, w.at.next())
	}
	w.begin(matchingDenied)
	ev.wide = w
	ev.items = append(ev.items, item{spec: spec})
	if it := &ev.items[0]; !ev.screen(it, head, argc, false) && spec.Cost != nil && !spec.Cost.OnlyBigStrings {
		it.rule = ev.policy.costRule(spec, head)
	}
}

func (w *wideRequest) begin(stage wideStage) {
	w.stage = stage
	w.at, w.skip = w.start, w.list.Last+1
	w.lowest = allowance{limits: noLimits}
}

// advanceWide does one round's work. It returns false if the rest is up to the usual rounds.
func (ev *Evaluation) advanceWide() bool {
	w, it := ev.wide, &ev.items[0]
	for it.verdict == nil && w.stage != judgedAsUsual {
		var done bool
		switch w.stage {
		case matchingDenied:
			done = ev.matchDenied(it)
		case readingOptions:
			done = ev.readOptions(it)
		case matchingLimits:
			done = ev.matchLimits(it)
		default:
			done = ev.measureKeys(it)
		}
		if !done {
			if len(ev.wanted) == 0 { // an empty round would mean that the evaluation is decided
				ev.wanted = append(ev.wanted, plannedProbe{kind: probeIdle})
			}
			return true
		}
	}
	return it.verdict != nil
}

func (ev *Evaluation) matchDenied(it *item) (done bool) {
	w := ev.wide
	if ev.policy.denies[it.spec.ID] {
		if !ev.matchKeys(ev.policy.denied, it, it.spec.FirstKey(w.head), w.list.Last) {
			return false
		}
		if w.lowest.by == nil && ev.apply(it, ev.policy.deniedVerdict(it, w.head)) {
			return true
		}
	}
	w.begin(readingOptions)
	if it.rule == nil {
		ev.pass(it)
	}
	return true
}

func (ev *Evaluation) readOptions(it *item) (done bool) {
	w := ev.wide
	for w.list.Last < w.argc-1 && len(w.tail) < maxTailWords {
		if !w.at.seek(w.skip + it.spec.Surplus(w.list, w.tail)) {
			return false
		}
		if len(w.at.rest) == 0 {
			break
		}
		w.tail = append(w.tail, w.at.next())
		w.skip = w.at.index
		if it.spec.Surplus(w.list, w.tail) > 0 {
			return false // one long walk is enough for a round
		}
	}
	args, d := it.spec.Abridge(w.list, w.head, w.tail), &ev.judge.demand
	switch {
	case !demandOf(it.spec, d, args):
		ev.pass(it)
	case d.Last < len(w.head)-1:
		w.stage = judgedAsUsual
		ev.precheck(it, args)
	default:
		w.begin(matchingLimits)
		it.Extent, w.first = d.Extent, d.First
	}
	return true
}

func (ev *Evaluation) matchLimits(it *item) (done bool) {
	w := ev.wide
	if !ev.matchKeys(it.rule, it, w.first, w.list.Last) {
		return false
	}
	it.limit = w.lowest
	args := it.spec.Abridge(w.list, w.head, w.tail)
	demandOf(it.spec, &ev.judge.demand, args) // again, since other evaluations have overwritten it
	if !ev.decideByArguments(it, args, w.list.Last-w.first+1) {
		w.begin(measuringKeys)
	}
	return true
}

// matchKeys finds the lowest limits that a rule has for the keys from first to
// last, and reports whether it has seen enough of them.
func (ev *Evaluation) matchKeys(rule *rule, it *item, first, last int) (done bool) {
	w, u := ev.wide, ev.keyAccess(it)
	floor := rule.allow(&u) // no key has less than a request without keys
	if rule.exemptions.count == 0 || floor.isUnlimited() {
		w.lowest = floor
		return true
	}
	for matched := 0; w.at.index <= last; {
		if matched == maxMatchedKeys {
			return false
		}
		index := w.at.index
		word := w.at.next()
		isKey := index == first || index >= max(first, w.list.First) && (index-w.list.First)%w.list.Step == 0
		if !isKey {
			continue
		}
		u.key, u.hasKey = word, true
		w.lowest.lower(rule.allow(&u))
		if w.lowest.limits == floor.limits {
			w.lowest = floor
			break
		}
		matched++
	}
	return true
}

// appendIdleProbe appends the cheapest probe there is, for a round that needs none but must not be
// empty.
func (w *wideRequest) appendIdleProbe(dst []byte) []byte {
	return redcon.AppendBulk(append(dst, "*2\r\n$6\r\nEXISTS\r\n"...), w.head[w.list.First])
}
