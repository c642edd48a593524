package rdb

import (
	"errors"
	"fmt"

	"github.com/respguard/respguard/internal/redis/keyname"
)

// The causes that an Error may wrap, besides the reader's and the context's own.
var (
	ErrNotRDB      = errors.New("not an RDB file")
	ErrTruncated   = errors.New("the file is cut short")
	ErrCorrupt     = errors.New("corrupt")
	ErrUnsupported = errors.New("unsupported")
	ErrChecksum    = errors.New("wrong checksum")
)

var errEmpty = fmt.Errorf("%w: it is empty", ErrNotRDB)

// maxKeyInError keeps a damaged name from filling the screen.
const maxKeyInError = 100

// Error says where and why reading stopped.
type Error struct {
	Offset int64  // bytes from the start of the file
	Key    string // the key being read, if any
	Cause  error
}

func (e *Error) Error() string {
	if e.Key == "" {
		return fmt.Sprintf("offset %d: %v", e.Offset, e.Cause)
	}
	return fmt.Sprintf("offset %d, in key %s: %v", e.Offset, keyname.Text(e.Key[:min(len(e.Key), maxKeyInError)]), e.Cause)
}

func (e *Error) Unwrap() error { return e.Cause }

// failure unwinds the decoder to Read, the only place that recovers it. Any
// byte may be the last or a wrong one, and an error check after each would
// bury the format.
type failure struct{ cause error }

func fail(kind error, format string, args ...any) {
	panic(failure{fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))})
}
