package script

// maxShrunk is how many written keys are told apart. Past it, any key may have been written.
const maxShrunk = 256

// effects is what a stretch of code may do that matters to the calls after it. The script's main
// body has one, and so has each function, whose effects count from where it is first used.
type effects struct {
	mayStop    bool   // later calls may not run, or may not mean what they seem to
	shrinksAny bool   // it may shrink or replace a key that cannot be named
	shrunk     []word // the keys that it may shrink or replace
	uses       []*effects

	incomplete bool // the walk is still inside this function
	included   bool // the main body has these effects already
}

func (e *effects) shrink(keys ...word) {
	for _, key := range keys {
		if key == nil || len(e.shrunk) == maxShrunk {
			e.shrinksAny = true
			return
		}
		e.shrunk = append(e.shrunk, key)
	}
}

// include adds to the main body's effects those of a function, and of the functions that it uses.
func (e *effects) include(function *effects) {
	for pending := []*effects{function}; len(pending) > 0; {
		f := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if !f.included {
			f.included = true
			e.mayStop, e.shrinksAny = e.mayStop || f.mayStop, e.shrinksAny || f.shrinksAny
			e.shrink(f.shrunk...)
			pending = append(pending, f.uses...)
		}
	}
}
