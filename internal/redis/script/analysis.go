package script

import (
	"slices"

	"github.com/respguard/respguard/internal/redis/command"
)

// analysis is one walk of a script's tree, in the order of its text. A call that is certain is in
// no loop and no function, so whatever can run before it has been walked before it.
type analysis struct {
	scope      scope
	reassigned map[int]bool // by variable.id
	noWrites   bool         // Redis refuses this script's writes

	main        effects
	current     *effects // of the function being walked, or &main
	conditional int      // how many branches, loops and functions enclose the walk
	loops       int      // how many loops of the current function enclose it
	depth       int

	changed  [argvTable + 1]bool // whether KEYS and ARGV may differ from the request
	mayWrite bool
	refused  bool // it is past a limit, or Lua would not compile it
	calls    []Call
}

func analyze(s source) (calls []Call, readOnly bool) {
	// A walk takes a local to be constant unless an earlier walk has found it reassigned.
	reassigned := map[int]bool{}
	a := walk(s, reassigned)
	if !a.refused && len(reassigned) > 0 {
		a = walk(s, reassigned)
	}
	if a.refused {
		return nil, false
	}
	return a.calls, s.noWrites || !a.mayWrite
}

func walk(s source, reassigned map[int]bool) *analysis {
	a := &analysis{scope: scope{visible: map[string]*variable{}}, reassigned: reassigned, noWrites: s.noWrites}
	a.current = &a.main
	a.block(s.body)
	return a
}

// giveUp is for code that could do anything, such as replace redis.call.
func (a *analysis) giveUp() { a.main.mayStop, a.mayWrite = true, true }

// escape accounts for a value that goes where the analysis does not follow it: into a table, an
// unknown function or a variable that changes.
func (a *analysis) escape(values ...value) {
	for _, v := range values {
		switch v.kind {
		case inputValue, iteratorValue:
			a.changed[v.table] = true
		case libraryValue:
			a.giveUp()
		case builtinValue:
			a.escapeBuiltin(v.name)
		case functionValue:
			a.use(v.effects)
		case unknownValue, textValue, numberValue:
		}
	}
}

// use accounts for a function of the script that may be called from here on.
func (a *analysis) use(function *effects) {
	switch {
	case function.incomplete: // recursion may not end
		a.current.mayStop = true
	case a.current == &a.main:
		a.main.include(function)
	default:
		a.current.uses = append(a.current.uses, function)
	}
}

// timeCommand counts as administration in the table, but scripts that only read often call it.
var timeCommand = command.Named("TIME")[0]

// redisCall accounts for a redis.call or redis.pcall.
func (a *analysis) redisCall(args []value) {
	a.escape(args...)
	words := make([]word, len(args))
	for i, arg := range args {
		words[i] = arg.word
	}
	sample := sampleOf(words)
	spec := command.Lookup(sample)
	writes := spec.Flags.Has(command.Write)
	if !writes || !a.noWrites {
		a.record(spec, words)
	}
	switch {
	case spec.Role == command.RoleSelect: // probes would look in the wrong database
		a.current.mayStop = true
	case writes:
		a.mayWrite = true
		a.noteWrite(spec, words, sample)
	case spec.Flags.Has(command.Admin|command.Script) && spec != timeCommand:
		a.mayWrite = true
	}
}

// sampleOf returns a request with the literals of words, to put questions to the command table.
// In place of any other word it has a number, which names no command.
func sampleOf(words []word) [][]byte {
	sample := make([][]byte, len(words))
	for i, w := range words {
		sample[i] = placeholder
		if w.isLiteral() {
			sample[i] = w[0].literal
		}
	}
	return sample
}

var placeholder = []byte("1")

// record adds a call to a.calls, if it is certain, known in full and possibly costly.
func (a *analysis) record(spec *command.Spec, words []word) {
	if a.conditional > 0 || a.main.mayStop || spec.Role == command.RoleUnknown ||
		slices.ContainsFunc(words, func(w word) bool { return w == nil }) {
		return
	}
	wide := spec.Arity < 0 && words[len(words)-1].isUnpacked()
	// A function reads KEYS when it runs, which may be after they have changed.
	shrunkUnknown := a.main.shrinksAny || len(a.main.shrunk) > 0 && (a.changed[keysTable] || a.changed[argvTable])
	switch {
	case spec.Cost == nil && !wide, shrunkUnknown && spec.TakesKeys():
	case len(a.calls) == MaxCalls:
		a.refused = true
	default:
		a.calls = append(a.calls, Call{Spec: spec, words: words, shrunk: slices.Clip(a.main.shrunk)})
	}
}

// noteWrite records the keys that a write may shrink or replace.
func (a *analysis) noteWrite(spec *command.Spec, words []word, sample [][]byte) {
	for len(sample) < max(spec.Arity, -spec.Arity) {
		sample = append(sample, placeholder)
	}
	changes := spec.AppendChanges(nil, sample)
	// What adds to a stream can also trim it, by an option that the sample may lack.
	onlyAdds := len(changes) > 0 && spec.Type != command.Stream &&
		!slices.ContainsFunc(changes, func(c command.Change) bool { return c.Kind != command.Adds })
	switch {
	case spec.ChangesAnyKey() || slices.ContainsFunc(changes, func(c command.Change) bool { return c.Kind == command.RewritesAll }):
		a.current.mayStop = true
	case onlyAdds || !spec.TakesKeys() || len(words) < 2:
	case spec.Flags.Has(command.SingleKey | command.Stores):
		a.current.shrink(value{word: words[1]}.result(0).word)
	default: // where its keys are can depend on its arguments
		a.current.shrink(words[1:]...)
	}
}
