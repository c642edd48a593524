package command

// operandSpec says where a command's list of members, fields or IDs starts, if it has one and
// stores none of them. It returns 0 if the request has no such list.
type operandSpec func(head [][]byte) (first int)

var afterKey = from(2)

func from(first int) operandSpec { return func([][]byte) int { return first } }

// afterWord is for a list that follows a keyword and its own length.
func afterWord(word string) operandSpec {
	return func(head [][]byte) int {
		if at := findOption(head, 2, word); at != 0 {
			return at + 2
		}
		return 0
	}
}

// Operands is the list that makes a request wide: the keys, members or elements that it names.
// Redis works through them one by one, whatever the keys hold.
type Operands struct {
	First int // index of the first
	Count int
}

// Operands finds the list in a request of argc words. head may be only the first of them. The
// arguments of scripts and of administration do not count.
func (s *Spec) Operands(head [][]byte, argc int) Operands {
	switch {
	case !s.TakesOperands() || !s.Accepts(argc):
		return Operands{}
	case s.operands != nil:
		if first := s.operands(head); first != 0 && first < argc {
			return Operands{first, argc - first}
		}
		return Operands{}
	case s.values.width != 0:
		first := s.values.start(head)
		return Operands{first, max(argc-first, 0) / s.values.width}
	}
	return Operands{s.KeyList(head, argc).First, s.KeyCount(head, argc)}
}

// TakesOperands reports whether the command can name any number of keys, members or elements.
func (s *Spec) TakesOperands() bool {
	anyKeys := s.keys.fixed.last < 0 || s.keys.movable != nil
	return s.Flags.Has(Read|Write) && !s.Flags.Has(Script|Admin) && (s.operands != nil || s.values.width != 0 || anyKeys)
}
