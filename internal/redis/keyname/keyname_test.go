package keyname

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tidwall/match"
	"pgregory.net/rapid"
)

func TestText(t *testing.T) {
	for key, want := range map[string]string{
		"":                "",
		"cart:42":         "cart:42",
		"café 用户":         "café 用户",
		`App\Models\User`: `App\Models\User`,
		`a\x41`:           `a\x5cx41`,
		"\x00\xff\r\n":    `\x00\xff\x0d\x0a`,
		" a b ":           `\x20a b\x20`,
		"\x1b[2J":         `\x1b[2J`,
		"a\u202eb":        `a\xe2\x80\xaeb`,
		"\ufffd":          `\xef\xbf\xbd`,
	} {
		if got := Text(key); got != want {
			t.Errorf("Text(%q) = %q, want %q", key, got, want)
		}
	}
}

func trickyKeys() *rapid.Generator[string] {
	piece := rapid.OneOf(
		rapid.SampledFrom([]string{`\`, `\x`, "x", "41", "f", " ", "é", "\xc3", "\n", ":", "-", "*", "?", "user", "@", "deadbeef"}),
		rapid.Map(rapid.SliceOfN(rapid.Byte(), 0, 3), func(b []byte) string { return string(b) }),
	)
	return rapid.Map(rapid.SliceOf(piece), func(pieces []string) string { return strings.Join(pieces, "") })
}

func TestTextRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key := trickyKeys().Draw(t, "key")
		text := Text(key)
		if !utf8.ValidString(text) || Printable(text) != text {
			t.Fatalf("%q is not printable", text)
		}
		if Parse(text) != key || Parse(EscapeFirst(text)) != key {
			t.Fatalf("%q does not parse back to %q", text, key)
		}
	})
}

func TestPattern(t *testing.T) {
	for key, want := range map[string]string{
		"":                  "",
		"cart:42":           "cart:*",
		"user:42:orders":    "user:*:orders",
		"{user:42}:orders":  "{user:*}:orders",
		"api:v2:item:9":     "api:v2:item:*",
		"user42":            "user*",
		"order_1234_items":  "order_*_items",
		"stats:2024-01-02":  "stats:*",
		"rate:10.0.0.7:get": "rate:*:get",
		"leaderboard":       "leaderboard",
		"user:alice":        "user:*",
		"a:b@example.com:c": "a:*:c",
		"用户:42":             "用户:*",
		"blob:\x00\x01:x":   "blob:*",
		"feed-42":           "feed-*",
		"tags[7]":           `tags\[*\]`,

		"job:550e8400-e29b-41d4-a716-446655440000:log": "job:*:log",
		"job:deadbeef-abcd-41d4-abcd-abcdefabcdef:log": "job:*:log",
		"sess_9f86d081884c7d659a2feaa0c55ad015":        "sess_*",
		"token:xKqPzLmWnRtYbVcD:owner":                 "token:*:owner",
		"userProfileCache:7":                           "userProfileCache:*",
		strings.Repeat("ab/", 500):                     strings.Repeat("ab/", 66) + "ab*",
	} {
		if got := Pattern(key); got != want {
			t.Errorf("Pattern(%q) = %q, want %q", key, got, want)
		}
	}
}

func TestPatternMatchesItsKey(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key := trickyKeys().Draw(t, "key")
		if pattern := Pattern(key); !match.Match(key, pattern) {
			t.Fatalf("%q does not match %q", pattern, key)
		}
	})
}

func BenchmarkAppendPattern(b *testing.B) {
	key, buf := []byte("user:1234567:profile"), make([]byte, 0, 64)
	for b.Loop() {
		buf = AppendPattern(buf[:0], key)
	}
}
