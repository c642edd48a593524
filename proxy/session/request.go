package session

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

// editRoom is the spare capacity that lets a guard rewrite a huge request in place.
const editRoom = 64

// request is a framed request with its place in the command table.
type request struct {
	resp.Request
	spec *command.Spec
	// following is the client's input after it.
	following []byte
	// huge marks a request whose bytes are its own and too many to copy on the
	// loop. Whoever needs them later shares them.
	huge bool
}

// newRequest makes a request that owns its bytes.
func newRequest(raw []byte) *request {
	words := resp.WordsOf(raw)
	r := &request{huge: len(raw) > buffer.MaxReusedBytes}
	r.Request = resp.Request{Raw: raw, Size: len(raw), Argc: words.Left, Args: words.First(resp.MaxArgs)}
	r.spec = command.Lookup(r.Args)
	r.listArgsIfNeeded()
	return r
}

// clone returns a request that outlives the read buffer.
func (r *request) clone() *request {
	if r.huge {
		return r
	}
	c := newRequest(bytes.Clone(r.Raw))
	c.Sloppy, c.Line = r.Sloppy, bytes.Clone(r.Line)
	return c
}

// isCut reports whether Args holds only the first of the arguments.
func (r *request) isCut() bool { return r.Argc > len(r.Args) }

// listArgsIfNeeded completes Args for a command whose way may depend on its last
// argument. Commands on data, which are the ones that grow this wide, need no list.
func (r *request) listArgsIfNeeded() {
	onData := r.spec.Role == command.RolePlain && r.spec.Spread <= command.SpreadSplitSum || r.spec.Role == command.RoleUnknown
	if r.isCut() && !onData {
		r.Args = resp.WordsOf(r.Raw).First(r.Argc)
	}
}

// edited applies a guard's edit in place, and so uses up r, which must own its bytes.
func (r *request) edited(edit rules.Edit) *request {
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
	result := newRequest(slices.Replace(raw, 0, headerEnd, redcon.AppendArray(nil, r.Argc+len(edit.Insert)-edit.Drop)...))
	result.Sloppy = r.Sloppy
	return result
}

// memory is what a request that owns its bytes takes. r may be nil.
func (r *request) memory() int {
	if r == nil {
		return 0
	}
	return len(r.Raw) + len(r.Args)*int(unsafe.Sizeof(r.Raw))
}

// frameNext frames the whole request at the start of input, skipping empty ones.
func (r *request) frameNext(input []byte, limits resp.Limits) bool {
	for len(input) > 0 {
		var framer resp.RequestFramer
		switch framer.Next(input, limits, &r.Request) {
		case resp.Whole:
			r.spec, r.following = command.Lookup(r.Args), input[r.Size:]
			return true
		case resp.Empty:
			input = input[r.Size:]
		default:
			return false
		}
	}
	return false
}

func (r *request) is(flags command.Flags) bool { return r.spec.Flags&flags != 0 }
