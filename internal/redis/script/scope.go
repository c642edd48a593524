package script

// variable is one declaration of a local or a parameter.
type variable struct {
	id     int // its place among the script's declarations
	name   string
	value  value
	hidden *variable // the one of the same name that it shadows
}

// scope resolves names to the locals that are visible.
type scope struct {
	visible  map[string]*variable
	open     []*variable // in order of declaration
	declared int
}

func (s *scope) declare(name string) *variable {
	v := &variable{id: s.declared, name: name, hidden: s.visible[name]}
	s.declared++
	s.visible[name], s.open = v, append(s.open, v)
	return v
}

// enter begins a block. Passing its result to leave ends the block.
func (s *scope) enter() int { return len(s.open) }

func (s *scope) leave(mark int) {
	for i := len(s.open) - 1; i >= mark; i-- {
		s.visible[s.open[i].name] = s.open[i].hidden
	}
	s.open = s.open[:mark]
}
