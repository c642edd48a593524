package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes. It can serve as a flag's value.
type Size int64

// Units of Size.
const (
	KiB Size = 1 << 10
	MiB Size = 1 << 20
	GiB Size = 1 << 30
)

// wholeNumber is digits, perhaps grouped in threes. "1,5" is not one: it may mean one and a half.
const wholeNumber = `(?:\d+|[1-9]\d{0,2}(?:[,_ ]\d{3})+)`

var (
	countPattern = regexp.MustCompile(`^` + wholeNumber + `$`)
	ratePattern  = regexp.MustCompile(`^(?:` + wholeNumber + `|` + wholeNumber + `?\.\d+)$`)
	sizePattern  = regexp.MustCompile(`^(` + wholeNumber + `(?:\.\d+)?)[\s\p{Zs}]*(?:([kmgt]i?)?(b|bytes?)?)$`)
	ungroup      = strings.NewReplacer(",", "", "_", "", " ", "")
)

// ParseSize reads a size in the units of redis.conf and Kubernetes, in any case:
// k, m and g are powers of 1000, and kb, KiB, Ki, mb, MiB and so on are powers of 1024.
func ParseSize(s string) (Size, error) {
	match := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(s)))
	if match == nil {
		return 0, fmt.Errorf("%s is not a size: write it like 10240, 10kb or 1.5 MiB", quote(s))
	}
	number, prefix, unit := ungroup.Replace(match[1]), match[2], match[3]
	if prefix == "" && strings.Contains(number, ".") {
		return 0, fmt.Errorf("%s is not a whole number of bytes: add a unit, as in 1.5 MiB", quote(s))
	}
	if len(prefix) == 1 && unit != "" {
		prefix += "i"
	}
	bytes, err := humanize.ParseBytes(number + prefix)
	if err != nil || bytes > math.MaxInt64/2 {
		return 0, fmt.Errorf("%s is too large", quote(s))
	}
	return Size(bytes), nil
}

// parseCount reads a whole number, 0 or more: 10000, 10,000 or 10_000.
func parseCount(s string) (int64, error) {
	if !countPattern.MatchString(s) {
		return 0, fmt.Errorf("%s is not a whole number, 0 or more", quote(s))
	}
	count, err := strconv.ParseInt(ungroup.Replace(s), 10, 64)
	if errors.Is(err, strconv.ErrRange) {
		return 0, fmt.Errorf("%s is too large", quote(s))
	}
	return count, err
}

// String gives the exact size, in the largest unit that divides it.
func (s Size) String() string {
	switch {
	case s == 0 || s%KiB != 0:
		return fmt.Sprintf("%dB", int64(s))
	case s%GiB == 0:
		return fmt.Sprintf("%dGiB", int64(s/GiB))
	case s%MiB == 0:
		return fmt.Sprintf("%dMiB", int64(s/MiB))
	}
	return fmt.Sprintf("%dKiB", int64(s/KiB))
}

// Set implements pflag.Value.
func (s *Size) Set(text string) error {
	size, err := ParseSize(text)
	if err == nil {
		*s = size
	}
	return err
}

// Type implements pflag.Value.
func (*Size) Type() string { return "size" }
