package listing

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/respguard/respguard/internal/redis/keyname"
)

// Key is a raw key name or pattern. It is printed, and marshalled to JSON, as
// keyname.Text.
type Key string

func (k Key) String() string { return keyname.Text(string(k)) }

// MarshalText implements encoding.TextMarshaler.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (k *Key) UnmarshalText(text []byte) error {
	*k = Key(keyname.Parse(string(text)))
	return nil
}

// Bytes is a size: "1.5 MiB" for people, a plain number in JSON and CSV.
type Bytes int64

func (b Bytes) String() string { return humanize.IBytes(uint64(max(b, 0))) }

// TTL is a time to live in milliseconds, or NoTTL.
type TTL int64

// NoTTL marks a key that never expires, as PTTL does.
const NoTTL TTL = -1

func (t TTL) String() string {
	const day = 24 * 60 * 60 * 1000
	switch {
	case t < 0:
		return "none"
	case t >= 2*day:
		return fmt.Sprintf("%dd", t/day)
	case t >= 1000:
		t -= t % 1000
	}
	return (time.Duration(t) * time.Millisecond).String()
}

// textCell renders a cell for people, and says whether it is a number.
func textCell(cell any) (text string, number bool) {
	switch v := cell.(type) {
	case nil:
		return "-", false
	case int:
		return humanize.Comma(int64(v)), true
	case int64:
		return humanize.Comma(v), true
	case uint64:
		return humanize.Comma(int64(v)), true
	case Bytes, TTL, float64:
		return fmt.Sprint(v), true
	case time.Time:
		return v.UTC().Format(time.RFC3339), false
	default:
		return keyname.Printable(fmt.Sprint(v)), false
	}
}

func csvCell(cell any) string {
	switch v := cell.(type) {
	case nil:
		return ""
	case int, int64, uint64, float64:
		return fmt.Sprint(v)
	case Bytes:
		return strconv.FormatInt(int64(v), 10)
	case TTL:
		return strconv.FormatInt(int64(v), 10)
	}
	text, _ := textCell(cell)
	_, isKey := cell.(Key)
	if formula.MatchString(text) || isKey && retyped.MatchString(text) && !plainInteger.MatchString(text) {
		text = keyname.EscapeFirst(text)
	}
	// Where semicolons separate cells, a formula could start after one.
	return formulaAfterSemicolon.ReplaceAllStringFunc(text, func(s string) string {
		return strings.ReplaceAll(s, ";", `\x3b`)
	})
}

var (
	formula               = regexp.MustCompile(`^ *[=+\-@'＝＋－＠]`)
	formulaAfterSemicolon = regexp.MustCompile(`;[ "]*[=+\-@＝＋－＠]`)
	// retyped matches what a spreadsheet would take for a number, date, time
	// or truth value and save in another spelling, naming a different key.
	retyped = regexp.MustCompile(`(?i)^(true|false|([\d\s.,:/()%$€£¥+\-]|\de|\dt|[ap]m|` +
		`(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?)+)$`)
	plainInteger = regexp.MustCompile(`^(0|[1-9]\d{0,10})$`)
)
