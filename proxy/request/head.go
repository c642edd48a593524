package request

import (
	"slices"

	"github.com/respguard/respguard/internal/redis/resp"
)

const (
	// LargeBytes is the size from which a request is not copied if that can be helped.
	LargeBytes = 32 << 10

	maxHeadBytes, maxHeadArgs = 8 << 10, 16
)

// Head returns the first arguments as a request of their own. That is enough
// to name the command and its key once the rest has been sent.
func (r *Request) Head() *Request {
	size, count := 0, 0
	for _, arg := range r.Args[:min(len(r.Args), maxHeadArgs)] {
		size += len(arg)
		if size > maxHeadBytes && count > 0 {
			break
		}
		count++
	}
	return Of(r.Args[:count]...)
}

// HeadOf is Head for a request of argc arguments that has only begun to arrive.
// It returns nil unless the name and one more argument are in. scratch is overwritten.
func HeadOf(input []byte, argc int, limits resp.Limits, scratch *Request) *Request {
	var framer resp.RequestFramer
	framer.Next(input[:min(len(input), maxHeadBytes)], limits, &scratch.Request)
	if len(scratch.Args) < 2 {
		return nil
	}
	head := scratch.Head()
	head.Argc = argc
	return head
}

// WithValidArity fills up a head with empty words, so that Redis can be asked whether the user may run it.
func (r *Request) WithValidArity() *Request {
	if !r.IsTruncated() || r.Spec.Accepts(len(r.Args)) {
		return r
	}
	args := slices.Clone(r.Args)
	for !r.Spec.Accepts(len(args)) && len(args) < r.Argc {
		args = append(args, nil)
	}
	return Of(args...)
}
