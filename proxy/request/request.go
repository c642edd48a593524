// Package request pairs a framed request with its row in the command table.
package request

import (
	"bytes"
	"slices"
	"unsafe"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/rules"
)

// EditRoom is the spare capacity with which Edited can change a huge request in place.
const EditRoom = 64

// Request is one command of a client. Unless it comes from Parse, Of or Clone,
// it points into a read buffer, and is valid only until the next is framed.
type Request struct {
	resp.Request
	Spec *command.Spec
	// Following is the client's input after it.
	Following []byte
	// Huge marks a request that owns its bytes and is too long to copy on the
	// loop. Whoever needs the bytes later shares them.
	Huge bool
}

// Parse makes a Request of an encoded one, and takes over its bytes.
func Parse(raw []byte) *Request {
	words := resp.WordsOf(raw)
	r := &Request{Huge: len(raw) > buffer.MaxReusedBytes}
	r.Request = resp.Request{Raw: raw, Size: len(raw), Argc: words.Left, Args: words.First(resp.MaxArgs)}
	r.Spec = command.Lookup(r.Args)
	r.ListArgsIfNeeded()
	return r
}

// Of makes a Request of a copy of its arguments.
func Of(args ...[]byte) *Request { return Parse(resp.AppendCommand(nil, args...)) }

// Clone returns a request that outlives the read buffer.
func (r *Request) Clone() *Request {
	if r.Huge {
		return r
	}
	c := Parse(bytes.Clone(r.Raw))
	c.Sloppy, c.Line = r.Sloppy, bytes.Clone(r.Line)
	return c
}

// FrameNext makes r the whole request at the start of input, skipping empty
// ones, and reports whether there is one. It is for looking ahead in a pipeline.
func (r *Request) FrameNext(input []byte, limits resp.Limits) bool {
	for len(input) > 0 {
		var framer resp.RequestFramer
		switch framer.Next(input, limits, &r.Request) {
		case resp.Whole:
			r.Spec, r.Following = command.Lookup(r.Args), input[r.Size:]
			return true
		case resp.Empty:
			input = input[r.Size:]
		default:
			return false
		}
	}
	return false
}

// Is reports whether the command has any of the flags.
func (r *Request) Is(flags command.Flags) bool { return r.Spec.Flags&flags != 0 }

// HasValidArity reports whether Redis will accept the number of arguments.
func (r *Request) HasValidArity() bool { return r.Spec.Accepts(r.Argc) }

// IsTruncated reports whether Args holds only the first of the arguments.
func (r *Request) IsTruncated() bool { return r.Argc > len(r.Args) }

// ListArgsIfNeeded completes Args for a command whose handling may depend on its last
// argument. Commands on data, which are the ones that grow this wide, need no list.
func (r *Request) ListArgsIfNeeded() {
	role := r.Spec.Role
	onData := role == command.RolePlain && r.Spec.Spread <= command.SpreadSplitSum || role == command.RoleUnknown
	if r.IsTruncated() && !onData {
		r.Args = resp.WordsOf(r.Raw).First(r.Argc)
	}
}

// Edited applies a guard's edit in place, so r must own its bytes, and is of no use afterwards.
func (r *Request) Edited(edit rules.Edit) *Request {
	words := resp.WordsOf(r.Raw)
	offset := func() int { return len(r.Raw) - len(words.Rest) }
	headerEnd := offset()
	for range edit.At {
		words.Next()
	}
	from := offset()
	for range edit.Drop {
		words.Next()
	}
	var inserted []byte
	for _, word := range edit.Insert {
		inserted = redcon.AppendBulk(inserted, word)
	}
	raw := slices.Replace(r.Raw, from, offset(), inserted...)
	result := Parse(slices.Replace(raw, 0, headerEnd, redcon.AppendArray(nil, r.Argc+len(edit.Insert)-edit.Drop)...))
	result.Sloppy = r.Sloppy
	return result
}

// Memory is what a request that owns its bytes takes. r may be nil.
func (r *Request) Memory() int {
	if r == nil {
		return 0
	}
	return len(r.Raw) + len(r.Args)*int(unsafe.Sizeof(r.Raw))
}
