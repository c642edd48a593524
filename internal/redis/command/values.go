package command

// valueSpec says which arguments of a write are data to be stored.
type valueSpec struct {
	first   int // 0 if there are none, or they follow each key
	width   int // arguments per element; 0 for a single value, or all of them as one element
	member  int // which argument of an element names it
	named   bool
	single  bool
	perKey  int                               // each key's value is this far behind it
	options func(args [][]byte, from int) int // steps over the options before the data
}

var afterEachKey = valueSpec{perKey: 1}

func valueAt(i int) valueSpec        { return valueSpec{first: i, single: true} }
func oneElement(first int) valueSpec { return valueSpec{first: first} }
func items(first int) valueSpec      { return valueSpec{first: first, width: 1} }

func members(first, width, member int) valueSpec {
	return valueSpec{first: first, width: width, member: member, named: true}
}

func (v valueSpec) after(options func([][]byte, int) int) valueSpec {
	v.options = options
	return v
}

// start returns the index of the first argument that is data.
func (v *valueSpec) start(args [][]byte) int {
	if v.options != nil {
		return v.options(args, v.first)
	}
	return v.first
}

func addOptions(args [][]byte, from int) int {
	for from < len(args) && isAnyOption(args[from], "NX", "XX", "GT", "LT", "CH", "INCR") {
		from++
	}
	return from
}

func fieldsKeyword(args [][]byte, from int) int {
	return max(from, findOption(args, from, "FIELDS")+2)
}

// Payload is the data that a write stores under one key.
type Payload struct {
	Key         int   // index in args
	First, Last int   // the arguments that hold the data; Last may lie beyond cut-off args
	Elements    int64 // at most this many are added
	// Member is the index of the first element's name, and Width the distance to
	// the next. Member is 0 where every element is new, as in a list.
	Member, Width int
}

// StoresValues reports whether the command's arguments can hold data to be stored.
func (s *Spec) StoresValues() bool { return s.values.first != 0 || s.values.perKey != 0 }

// AppendPayloads appends what a request of argc words stores. args may be only the first of them.
func (s *Spec) AppendPayloads(dst []Payload, args [][]byte, argc int) []Payload {
	v := &s.values
	if v.perKey != 0 {
		keys := s.keys.last(args, len(args))
		for i := keys.first; i != 0 && i <= keys.last && i+v.perKey < argc; i += keys.step {
			dst = append(dst, Payload{Key: i, First: i + v.perKey, Last: i + v.perKey, Elements: 1})
		}
		return dst
	}
	p := Payload{Key: 1, First: v.start(args), Last: argc - 1, Elements: 1, Width: v.width}
	if v.first == 0 || len(args) < 2 || p.First >= argc {
		return dst
	}
	if v.single {
		p.Last = p.First
	}
	if v.width != 0 {
		p.Elements = int64((argc - p.First) / v.width)
	}
	if v.named {
		p.Member = p.First + v.member
	}
	return append(dst, p)
}

// Bytes returns the size of the data, as far as args holds it.
func (p *Payload) Bytes(args [][]byte) (n int64) {
	for i := p.First; i <= p.Last && i < len(args); i++ {
		n += int64(len(args[i]))
	}
	return n
}
