package script

import (
	"math"
	"strconv"
	"strings"
)

// maxDigits is how many digits Lua keeps when it turns a number into a string.
const maxDigits = 14

// parseNumber reads a numeric literal.
func parseNumber(literal string) (float64, bool) {
	if strings.HasPrefix(literal, "0x") || strings.HasPrefix(literal, "0X") {
		literal += "p0"
	}
	n, err := strconv.ParseFloat(literal, 64)
	return n, err == nil
}

// formatNumber returns the text of n, if there is only one. Lua writes a number with %.14g, and
// redis.call with %.17g or, since Redis 7.2, with the fewest digits that identify it. All of them
// agree on short integers and on short fractions that are exact in binary.
func formatNumber(n float64) (string, bool) {
	const finestFraction = 64
	text := strconv.FormatFloat(n, 'f', -1, 64)
	exact := n*finestFraction == math.Trunc(n*finestFraction) && !math.IsInf(n, 0)
	return text, exact && len(strings.TrimPrefix(text, "-")) <= maxDigits
}

// isPlainInteger reports whether text comes back unchanged from being read as a number and written again.
func isPlainInteger(text []byte) bool {
	digits := text
	if len(text) > 0 && text[0] == '-' {
		digits = text[1:]
	}
	if len(digits) == 0 || len(digits) > maxDigits {
		return false
	}
	for _, c := range digits {
		if c < '0' || c > '9' {
			return false
		}
	}
	return digits[0] != '0' || len(text) == 1
}
