package resp

import (
	"bytes"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"testing"
)

var testLimits = Limits{MaxBulkBytes: 512 << 20}

// frameInPieces feeds input a few bytes at a time, and describes each thing framed.
func frameInPieces(input []byte, limits Limits, step int) (framed []string) {
	var f RequestFramer
	var r Request
	for start, end := 0, min(step, len(input)); start < len(input); {
		switch f.Next(input[start:end], limits, &r) {
		case Whole:
			args, size := SplitRequest(r.Raw, nil)
			if size != len(r.Raw) || fmt.Sprintf("%q", args) != fmt.Sprintf("%q", r.Args) {
				return append(framed, "Raw disagrees with Args")
			}
			framed, start = append(framed, fmt.Sprintf("%q sloppy=%t", r.Args, r.Sloppy)), start+r.Size
		case Empty:
			start += r.Size
		case Malformed:
			return append(framed, r.Problem)
		case Partial:
			if end == len(input) {
				return append(framed, "partial")
			}
			end = min(end+step, len(input))
		}
	}
	return framed
}

var requestCases = map[string]string{
	"*2\r\n$3\r\nGET\r\n$1\r\nk\r\n":           `["GET" "k"] sloppy=false`,
	"*1\r\n$0\r\n\r\n":                         `[""] sloppy=false`,
	"*0\r\n*-1\r\n\r\n \t\nPING\n":             `["PING"] sloppy=false`,
	"*1\r\n$4\r\nPINGxy":                       `["PING"] sloppy=true`,
	"*1\rx$4\r\nPING\r\n":                      `["PING"] sloppy=true`,
	`"K\x45YS" a"b c" '\'' "" "\q\n"` + "\r\n": `["KEYS" "ab c" "'" "" "q\n"] sloppy=false`,
	"\va\vb \fc\r\n":                           `["a\vb" "c"] sloppy=false`,
	"$4\r\n":                                   `["$4"] sloppy=false`,
	"GET \"k\r\n":                              "unbalanced quotes in request",
	"GET \"k\"x\r\n":                           "unbalanced quotes in request",
	"GET\x00 k\r\n":                            "partial",
	"*1\n":                                     "partial",
	"*+1\r\n":                                  "invalid multibulk length",
	"*01\r\n$1\r\n":                            "invalid multibulk length",
	"*-0\r\n":                                  "invalid multibulk length",
	"*2147483648\r\n":                          "invalid multibulk length",
	"*2147483647\r\n":                          "partial",
	"*1\r\n:1\r\nxx":                           "expected '$', got ':'",
	"*1\r\n$-1\r\n":                            "invalid bulk length",
	"*1\r\n$536870913\r\n":                     "invalid bulk length",
	"*1\r\n$536870912\r\n":                     "partial",
}

func TestRequestsFrameAlikeAtEverySplit(t *testing.T) {
	for input, want := range requestCases {
		for step := 1; step <= len(input); step++ {
			if got := strings.Join(frameInPieces([]byte(input), testLimits, step), "|"); got != want {
				t.Errorf("%q in steps of %d: got %s, want %s", input, step, got, want)
			}
		}
	}
}

func TestRequestLimits(t *testing.T) {
	long := strings.Repeat("1", maxLine+1)
	beforeLogin := Limits{MaxBulkBytes: 512 << 20, BeforeLogin: true}
	for input, want := range map[string]string{
		long:                "too big inline request",
		"*" + long:          "too big mbulk count string",
		"*1\r\n$" + long:    "too big bulk count string",
		"*11\r\n$1\r\n":     "unauthenticated multibulk length",
		"*10\r\n$16385\r\n": "unauthenticated bulk length",
		"*10\r\n$16384\r\n": "partial",
	} {
		if got := frameInPieces([]byte(input), beforeLogin, 4096); !reflect.DeepEqual(got, []string{want}) {
			t.Errorf("%.20q: got %q, want %q", input, got, want)
		}
	}
}

func TestStreamedRequestEndsAtItsLastByte(t *testing.T) {
	request := Command("MSET", "a", strings.Repeat("x", 5000), "b", strings.Repeat("y", 70))
	input := append(bytes.Clone(request), "PING\r\n"...)
	for step := 1; step < 300; step++ {
		var f RequestFramer
		var r Request
		start, end := 0, 0
		for status := Partial; status == Partial; {
			end = min(end+step, len(input))
			status = f.Next(input[start:end], testLimits, &r)
			if status == Partial {
				start += f.Release(end - start)
			}
		}
		if start+r.Size != len(request) || !f.Idle() {
			t.Fatalf("steps of %d: ended at %d, want %d", step, start+r.Size, len(request))
		}
	}
}

func TestFramingAllocatesNothing(t *testing.T) {
	request, replies := Command("SET", "key", "value"), []byte("+OK\r\n$5\r\nvalue\r\n*2\r\n:1\r\n%1\r\n+a\r\n_\r\n-ERR no\r\n")
	var f RequestFramer
	var r Request
	var s ReplyScanner
	inline := []byte("SET key value\r\n")
	if allocations := testing.AllocsPerRun(100, func() {
		f.Next(request, testLimits, &r)
		f.Next(inline, testLimits, &r)
		s.Scan(replies, 4)
	}); allocations != 0 {
		t.Errorf("%v allocations a run", allocations)
	}
}

func TestParseIntTakesOnlyTheCanonicalForm(t *testing.T) {
	for _, text := range []string{"0", "-1", "9223372036854775807", "-9223372036854775808", "9223372036854775808", "-9223372036854775809", "", "-", "-0", "00", "+1", "1 ", "99999999999999999999"} {
		want, err := strconv.ParseInt(text, 10, 64)
		valid := err == nil && strconv.FormatInt(want, 10) == text
		if got, ok := ParseInt([]byte(text)); ok != valid || ok && got != want {
			t.Errorf("%q: got %d, %t", text, got, ok)
		}
	}
}

func FuzzRequestFramer(f *testing.F) {
	for input := range requestCases {
		f.Add([]byte(input), uint8(1))
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		input = input[:min(len(input), maxLine)] // past it, Redis's own answer depends on timing
		whole, pieces := frameInPieces(input, testLimits, len(input)), frameInPieces(input, testLimits, int(step)+1)
		if !reflect.DeepEqual(whole, pieces) || len(whole) > 0 && whole[len(whole)-1] == "Raw disagrees with Args" {
			t.Fatalf("whole: %q\nin pieces: %q", whole, pieces)
		}
	})
}

func BenchmarkRequestFramer(b *testing.B) {
	input := bytes.Repeat(Command("GET", "key:000000012345"), 256)
	var f RequestFramer
	var r Request
	for b.Loop() {
		for rest := input; len(rest) > 0; rest = rest[r.Size:] {
			f.Next(rest, testLimits, &r)
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/256, "ns/request")
}
