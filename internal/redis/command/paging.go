package command

// Paging says how a command is done in small steps: a read by the action paginate, and a removal
// by the action gradual.
type Paging struct {
	By Method

	// For ByCursor.
	Command string
	Take    Take
	Reply   ReplyForm

	backward bool // a range of IDs is read from its end
}

// Method is a way to divide a command into steps.
type Method uint8

// The methods.
const (
	NotPaged   Method = iota
	ByCursor          // SCAN and its kin
	ByRange           // parts of its range of ranks, scores, names, IDs or bytes
	ByOperands        // some of the keys or members that it names at a time; see Spec.Operands
)

// Take says which items of a cursor step belong in the reply.
type Take uint8

// What to take.
const (
	TakeEach Take = iota
	TakePairs
	TakeFields
	TakeValues
)

// ReplyForm is a reply's type in RESP3.
type ReplyForm uint8

// The forms.
const (
	ReplyArray ReplyForm = iota
	ReplyMap
	ReplySet
)

var (
	byRange         = Paging{By: ByRange}
	byRangeBackward = Paging{By: ByRange, backward: true}
	byOperands      = Paging{By: ByOperands}
)

func byCursor(command string, take Take, reply ReplyForm) Paging {
	return Paging{By: ByCursor, Command: command, Take: take, Reply: reply}
}
