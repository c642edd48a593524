package command

// Type is the kind of value that a key holds.
type Type uint8

// The types.
const (
	AnyType Type = iota // not known, or the command takes several
	String
	Hash
	List
	Set
	SortedSet
	Stream
	Array
	VectorSet
	ModuleType // any other, with no length to ask for
)

// TypeSet has bit 1<<t set for each type t in it.
type TypeSet uint16

var types = [...]struct{ name, length string }{
	String:     {"string", "STRLEN"},
	Hash:       {"hash", "HLEN"},
	List:       {"list", "LLEN"},
	Set:        {"set", "SCARD"},
	SortedSet:  {"zset", "ZCARD"},
	Stream:     {"stream", "XLEN"},
	Array:      {"array", "ARCOUNT"}, // ARLEN is the top index, not a count
	VectorSet:  {"vectorset", "VCARD"},
	ModuleType: {"module", ""},
}

// String returns the name that TYPE gives, or "" for AnyType.
func (t Type) String() string { return types[t].name }

// LengthCommand names the O(1) command that counts a key's elements (a
// string's bytes). It is "" if there is none.
func (t Type) LengthCommand() string { return types[t].length }

// ParseType turns the reply of TYPE, other than "none", into a Type.
func ParseType(name []byte) Type {
	for t := String; t < ModuleType; t++ {
		if string(name) == types[t].name {
			return t
		}
	}
	return ModuleType
}
