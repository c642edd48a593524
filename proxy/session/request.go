package session

import (
	"bytes"

	"github.com/respguard/respguard/internal/command"
	"github.com/respguard/respguard/internal/resp"
)

// request is a framed request with its place in the command table.
type request struct {
	resp.Request
	spec *command.Spec
	// following is the client's input after it.
	following []byte
}

// newRequest makes a request that owns its bytes.
func newRequest(raw []byte) *request {
	r := &request{Request: resp.Request{Raw: raw, Size: len(raw)}}
	r.Args, _ = resp.SplitRequest(raw, nil)
	r.spec = command.Lookup(r.Args)
	return r
}

// clone copies a request out of the read buffer.
func (r *request) clone() *request {
	c := newRequest(bytes.Clone(r.Raw))
	c.Sloppy, c.Line = r.Sloppy, bytes.Clone(r.Line)
	return c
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
