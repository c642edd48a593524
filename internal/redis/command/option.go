package command

import (
	"math"

	"github.com/respguard/respguard/internal/redis/resp"
)

// Unbounded stands for a count with no limit.
const Unbounded = math.MaxInt64

// IsOption reports whether Redis would take arg for the option word upper: it
// ignores case, and everything from the first NUL on.
func IsOption(arg []byte, upper string) bool {
	if len(arg) < len(upper) || (len(arg) > len(upper) && arg[len(upper)] != 0) {
		return false
	}
	for i := range len(upper) {
		if toUpper(arg[i]) != upper[i] {
			return false
		}
	}
	return true
}

func isAnyOption(arg []byte, words ...string) bool {
	for _, word := range words {
		if IsOption(arg, word) {
			return true
		}
	}
	return false
}

// findOption returns the index of the first option word at or after from, or 0.
func findOption(args [][]byte, from int, words ...string) int {
	for i := from; i < len(args); i++ {
		if isAnyOption(args[i], words...) {
			return i
		}
	}
	return 0
}

func toUpper(c byte) byte {
	if 'a' <= c && c <= 'z' {
		return c - ('a' - 'A')
	}
	return c
}

// intAt parses args[i], which may be missing, by Redis's rules.
func intAt(args [][]byte, i int) (int64, bool) {
	if i >= len(args) {
		return 0, false
	}
	return resp.ParseInt(args[i])
}

// countAt is intAt for a number that must not be negative.
func countAt(args [][]byte, i int) (int64, bool) {
	n, ok := intAt(args, i)
	return n, ok && n >= 0
}

// magnitude negates a negative number, stopping at Unbounded.
func magnitude(n int64) int64 { return AddCounts(-(n + 1), 1) }

// AddCounts adds two counts that are not negative, stopping at Unbounded.
func AddCounts(a, b int64) int64 {
	if a > Unbounded-b {
		return Unbounded
	}
	return a + b
}
