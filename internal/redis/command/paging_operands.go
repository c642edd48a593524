package command

import (
	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/resp"
)

// OperandRead divides a read whose method is ByOperands into steps, each the same command with
// some of the operands. A step's reply has an item for each of those, or counts them.
type OperandRead struct {
	// Key is the key whose members the operands are. It is nil if they are keys themselves.
	Key []byte

	head     [][]byte
	operands resp.Words
}

// OperandRead starts at the first operand of an encoded request, which it aliases. head may be
// only the first of its words.
func (s *Spec) OperandRead(request []byte, head [][]byte) *OperandRead {
	r := &OperandRead{operands: resp.WordsOf(request)}
	r.head = head[:s.Operands(head, r.operands.Left).First]
	for range r.head {
		r.operands.Next()
	}
	if s.Flags.Has(SingleKey) {
		r.Key = head[1]
	}
	return r
}

// Left is the number of operands that Next has yet to return.
func (r *OperandRead) Left() int { return r.operands.Left }

// Next returns up to count operands. It stops early once they have maxBytes between them.
func (r *OperandRead) Next(count, maxBytes int) [][]byte {
	operands := make([][]byte, 0, min(count, r.Left()))
	for size := 0; len(operands) < cap(operands) && size < maxBytes; {
		operand, _ := r.operands.Next()
		operands, size = append(operands, operand), size+len(operand)
	}
	return operands
}

// Step returns the request for some of the operands.
func (r *OperandRead) Step(operands [][]byte) []byte {
	request := redcon.AppendArray(nil, len(r.head)+len(operands))
	for _, words := range [][][]byte{r.head, operands} {
		for _, word := range words {
			request = redcon.AppendBulk(request, word)
		}
	}
	return request
}
