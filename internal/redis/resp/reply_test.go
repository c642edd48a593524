package resp

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

var testBig = Big{StringBytes: 4, Elements: 2, TotalBytes: 1000}

// scanInPieces describes each reply of input, with the offset at which it ends.
func scanInPieces(input []byte, step int, noteAll bool) (replies []string) {
	s := ReplyScanner{Big: testBig, NoteAll: noteAll}
	for at := 0; at < len(input); {
		n, ended := s.Scan(input[at:min(at+step, len(input))], 1)
		at += n
		if s.Err != nil {
			return append(replies, "malformed")
		}
		switch {
		case ended == 0:
		case !s.Notable:
			replies = append(replies, fmt.Sprintf("@%d", at))
		default:
			text := fmt.Sprintf("@%d %c %d %d", at, s.Shape.Type, s.Shape.Elements, s.Shape.Bytes)
			for _, part := range s.Shape.Parts {
				text += fmt.Sprintf(" [%d %c %d %d]", part.Index, part.Type, part.Elements, part.Bytes)
			}
			replies = append(replies, text)
		}
	}
	return replies
}

var replyCases = map[string]string{
	"+OK\r\n:1\r\n$-1\r\n*-1\r\n_\r\n#t\r\n,1.5\r\n(12\r\n*0\r\n$0\r\n\r\n": "@5|@9|@14|@19|@22|@26|@32|@37|@41|@47",
	"$4\r\na\r\nb\r\n$5\r\nhello\r\n":                                       "@10|@21 $ 0 5",
	"-ERR no\r\n!2\r\nno\r\n":                                               "@9 - 0 9|@17 - 0 8",
	"*3\r\n:1\r\n:2\r\n:3\r\n":                                              "@16 * 3 16",
	"%2\r\n+a\r\n:1\r\n+b\r\n:2\r\n":                                        "@20",
	"|1\r\n+k\r\n*1\r\n:1\r\n$5\r\nhello\r\n":                               "@27 $ 0 5",
	">2\r\n+a\r\n+b\r\n+OK\r\n":                                             "@12 > 2 12|@17",
	"*2\r\n:1\r\n>1\r\n$5\r\nhello\r\n$5\r\nhello\r\n":                      "@34 * 2 34 [1 $ 0 5]",
	"*2\r\n*3\r\n:1\r\n:2\r\n:3\r\n-ERR x\r\n":                              "@28 * 2 28 [0 * 3 16] [1 - 0 0]",
	"*2\r\n$1\r\na\r\n~3\r\n$1\r\na\r\n$1\r\nb\r\n_\r\n":                    "@32 * 2 32 [1 ~ 3 21]",
	"+OK\r\nHTTP/1.1 400\r\n":                                               "@5|malformed",
	"$?\r\n":                                                                "malformed",
	"*" + strings.Repeat("1", 40):                                           "malformed",
}

func TestRepliesMeasureAlikeAtEverySplit(t *testing.T) {
	for input, want := range replyCases {
		for step := 1; step <= len(input); step++ {
			if got := strings.Join(scanInPieces([]byte(input), step, false), "|"); got != want {
				t.Errorf("%q in steps of %d: got %s, want %s", input, step, got, want)
			}
		}
	}
}

func TestDepthCostsNoMemory(t *testing.T) {
	input := append(bytes.Repeat([]byte("*1\r\n"), 1_000_000), "+x\r\n"...)
	var s ReplyScanner
	if n, replies := s.Scan(input, 2); n != len(input) || replies != 1 || !s.Between() {
		t.Errorf("took %d of %d bytes for %d replies", n, len(input), replies)
	}
	if _, size := ParseValue(input); size != 0 {
		t.Error("ParseValue followed a million levels")
	}
}

func TestScanStopsBeforeAPushAndKeepsErrorText(t *testing.T) {
	var s ReplyScanner
	if n, replies := s.Scan([]byte("+OK\r\n:1\r\n>1\r\n+a\r\n"), 9); n != 9 || replies != 2 {
		t.Errorf("took %d bytes for %d replies", n, replies)
	}
	s.Scan([]byte("-MOVED 1 "), 1)
	s.Scan([]byte("host:1\r\n"), 1)
	if got := string(s.ErrorText); got != "MOVED 1 host:1" {
		t.Errorf("error text %q", got)
	}
}

func TestIntegersAreLengthsOnlyOnRequest(t *testing.T) {
	const input = ":12000\r\n"
	for cut := range len(input) {
		for _, read := range []bool{false, true} {
			s := ReplyScanner{Big: Big{Elements: 10000}, ReadIntegers: read}
			s.Scan([]byte(":10000\r\n"+input[:cut]), 2)
			if _, replies := s.Scan([]byte(input[cut:]), 1); replies != 1 || s.Notable != read || read && s.Shape.Integer != 12000 {
				t.Errorf("cut at %d, reading integers %t: notable %t, %+v", cut, read, s.Notable, s.Shape)
			}
		}
	}
}

func TestParseValue(t *testing.T) {
	input := "|1\r\n+k\r\n:1\r\n%2\r\n$2\r\nid\r\n:7\r\n+list\r\n*2\r\n$-1\r\n-ERR x\r\n"
	v, size := ParseValue([]byte(input + "+next\r\n"))
	list := v.Field("list").Items
	if size != len(input) || v.Field("id").Int != 7 || len(list) != 2 || !list[0].Null || !list[1].HasCode("ERR") {
		t.Errorf("got %+v of size %d", v, size)
	}
	for cut := range len(input) {
		if _, size := ParseValue([]byte(input[:cut])); size != 0 {
			t.Errorf("took the first %d bytes for a whole reply", cut)
		}
	}
}

func FuzzReplyScanner(f *testing.F) {
	for input := range replyCases {
		f.Add([]byte(input), uint8(0))
	}
	f.Fuzz(func(t *testing.T, input []byte, step uint8) {
		ParseValue(input)
		for _, noteAll := range []bool{false, true} {
			if whole, pieces := scanInPieces(input, len(input), noteAll), scanInPieces(input, int(step)+1, noteAll); !reflect.DeepEqual(whole, pieces) {
				t.Fatalf("whole: %q\nin pieces: %q", whole, pieces)
			}
		}
	})
}

func BenchmarkReplyScanner(b *testing.B) {
	value := "$32\r\n" + strings.Repeat("v", 32) + "\r\n"
	for name, input := range map[string]string{"strings": strings.Repeat(value, 256), "array": "*256\r\n" + strings.Repeat(value, 256)} {
		b.Run(name, func(b *testing.B) {
			s, p := ReplyScanner{Sizes: &SizeCounts{}}, []byte(input)
			for b.Loop() {
				s.Scan(p, 256)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/256, "ns/value")
		})
	}
}
