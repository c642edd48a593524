package command

// ChangeKind is a way in which a write can alter a key's size.
type ChangeKind uint8

// The kinds of change. Any write may fail, so each is what happens at most.
const (
	Adds        ChangeKind = iota // Count elements of Bytes in all, some of which may be there already
	Removes                       // Count elements
	Expires                       // sets a deadline, which may have passed
	Deletes                       // the whole key
	Sets                          // replaces it with a string of Bytes
	Copies                        // replaces it with the key at From
	Fills                         // as Copies, but only if the key is absent
	Merges                        // replaces it with elements of the keys from From to Last
	Rewrites                      // leaves it at any size
	RewritesAll                   // may rewrite every key
)

// SameDB is Change.DB for a change in the client's own database.
const SameDB = -1

// Change is what a write may do to one key.
type Change struct {
	Kind         ChangeKind
	Key          int // index in args; 0 for RewritesAll
	From, Last   int // the keys that it takes from
	DB           int // Key's database; the others are always in the client's
	Count, Bytes int64
	// Member and Width locate the names of what Adds adds, as in Payload.
	Member, Width int
}

type effect func(dst []Change, s *Spec, args [][]byte) []Change

// AppendChanges appends, in order, what the request may do to the sizes of keys.
func (s *Spec) AppendChanges(dst []Change, args [][]byte) []Change {
	if s.effect == nil || !s.Accepts(len(args)) {
		return dst
	}
	return s.effect(dst, s, args)
}

// ChangesAnyKey reports whether the command may enlarge keys that it does not
// name. A script is taken to keep to the keys that it declares.
func (s *Spec) ChangesAnyKey() bool {
	return s.Flags.Has(Grows) && s.keys.fixed.first == 0 && s.keys.movable == nil
}

func change(kind ChangeKind, key int, count int64) Change {
	return Change{Kind: kind, Key: key, DB: SameDB, Count: count}
}

func onEachKey(kind ChangeKind, count int64) effect {
	return func(dst []Change, s *Spec, args [][]byte) []Change {
		keys := s.keys.last(args, len(args))
		for i := keys.first; i != 0 && i <= keys.last; i += keys.step {
			dst = append(dst, change(kind, i, count))
		}
		return dst
	}
}

var (
	deletes     = onEachKey(Deletes, 0)
	trims       = onEachKey(Removes, Unbounded)
	popsOne     = onEachKey(Removes, 1)
	replacesAll = onEachKey(Rewrites, 0)
	runsScript  = replacesAll // the keys that it declares
)

func changesAnything(dst []Change, _ *Spec, _ [][]byte) []Change {
	return append(dst, change(RewritesAll, 0, 0))
}

// storesResult is for set algebra and ranges, whose sources follow the destination.
func storesResult(dst []Change, s *Spec, args [][]byte) []Change {
	sources := s.keys.last(args, len(args))
	if sources.first == 0 {
		return dst
	}
	return append(dst, Change{Kind: Merges, Key: 1, From: max(sources.first, 2), Last: sources.last, DB: SameDB})
}

// extends is for a write at an offset, given in units of which perByte make a byte.
func extends(perByte int64) effect {
	return func(dst []Change, _ *Spec, args [][]byte) []Change {
		offset, ok := countAt(args, 2)
		if !ok {
			return dst
		}
		return append(dst, Change{Kind: Adds, Key: 1, DB: SameDB, Bytes: AddCounts(offset/perByte, int64(len(args[3])))})
	}
}

// countsDistinct is for PFADD. A sparse HyperLogLog is a header and at most
// three bytes for each element, and a dense one has a fixed size.
func countsDistinct(dst []Change, _ *Spec, args [][]byte) []Change {
	const header, dense = 18, 12304
	return append(dst, Change{Kind: Adds, Key: 1, DB: SameDB, Bytes: min(header+3*int64(len(args)), dense)})
}

func replacesFirst(dst []Change, s *Spec, args [][]byte) []Change {
	return append(dst, change(Rewrites, s.FirstKey(args), 0))
}

func addsValues(dst []Change, s *Spec, args [][]byte) []Change {
	var buf [4]Payload
	for _, p := range s.AppendPayloads(buf[:0], args, len(args)) {
		c := change(Adds, p.Key, p.Elements)
		c.Bytes, c.Member, c.Width = p.Bytes(args), p.Member, p.Width
		if s.Type == String {
			c.Count = 0
		}
		dst = append(dst, c)
	}
	return dst
}

func setsStrings(dst []Change, s *Spec, args [][]byte) []Change {
	start := len(dst)
	dst = addsValues(dst, s, args)
	if s.values.single && findOption(args, s.values.first+1, "NX", "GET", "IFEQ", "IFNE", "IFDEQ", "IFDNE") != 0 {
		return dst // these leave a collection as it is
	}
	for i := start; i < len(dst); i++ {
		dst[i].Kind = Sets
	}
	return dst
}

func overwritesItem(dst []Change, s *Spec, args [][]byte) []Change {
	return addsValues(append(dst, change(Removes, 1, 1)), s, args)
}

func appendsEntry(dst []Change, s *Spec, args [][]byte) []Change {
	dst = addsValues(dst, s, args)
	if findOption(args[:min(len(args), 9)], 2, "MAXLEN", "MINID") != 0 {
		return trims(dst, s, args)
	}
	return dst
}

func removesArguments(dst []Change, _ *Spec, args [][]byte) []Change {
	return append(dst, change(Removes, 1, int64(len(args)-2)))
}

func pops(dst []Change, _ *Spec, args [][]byte) []Change {
	count, ok := countAt(args, 2)
	if !ok {
		count = 1
	}
	return append(dst, change(Removes, 1, count))
}

func expires(dst []Change, _ *Spec, args [][]byte) []Change {
	if when, ok := intAt(args, 2); ok && when <= 0 {
		return append(dst, change(Removes, 1, Unbounded))
	}
	return append(dst, change(Expires, 1, 0))
}

func movesElement(dst []Change, _ *Spec, _ [][]byte) []Change {
	return append(dst, change(Removes, 1, 1), change(Adds, 2, 1))
}

func renames(replace bool) effect {
	return func(dst []Change, _ *Spec, args [][]byte) []Change {
		if string(args[1]) == string(args[2]) {
			return dst
		}
		return append(dst, transfer(2, SameDB, replace), change(Deletes, 1, 0))
	}
}

func copies(dst []Change, _ *Spec, args [][]byte) []Change {
	if db, replace, ok := parseCopy(args); ok {
		return append(dst, transfer(2, db, replace))
	}
	return dst
}

func moves(dst []Change, _ *Spec, args [][]byte) []Change {
	if db, ok := countAt(args, 2); ok {
		return append(dst, transfer(1, int(db), false), change(Deletes, 1, 0))
	}
	return dst
}

func transfer(to, db int, replace bool) Change {
	if replace {
		return Change{Kind: Copies, Key: to, From: 1, Last: 1, DB: db}
	}
	return Change{Kind: Fills, Key: to, From: 1, Last: 1, DB: db}
}

func parseCopy(args [][]byte) (db int, replace, ok bool) {
	db = SameDB
	for i := 3; i < len(args); i++ {
		if IsOption(args[i], "REPLACE") {
			replace = true
			continue
		}
		n, valid := countAt(args, i+1)
		if !valid || !IsOption(args[i], "DB") {
			return 0, false, false
		}
		db = int(n)
		i++
	}
	return db, replace, true
}
