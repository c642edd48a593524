package script

import (
	"bytes"
	"strings"
	"testing"
)

func words(line string) [][]byte { return bytes.Fields([]byte(line)) }

// bound returns the calls that Bind yields for a request, as one line.
func bound(s *Script, request string) string {
	var lines []string
	for _, c := range s.Calls {
		if args, ok := c.Bind(nil, words(request)); ok {
			lines = append(lines, string(bytes.Join(args, []byte(" "))))
		}
	}
	return strings.Join(lines, "; ")
}

func TestCalls(t *testing.T) {
	for _, c := range []struct{ text, want string }{
		{`return #redis.call('HGETALL', KEYS[1])`, "HGETALL a"},
		{`local rcall, k = redis.call, KEYS[2] local function f() end rcall('lrange', k, 0, -1)`, "lrange b 0 -1"},
		{`return server.pcall('del', unpack(KEYS))`, "del a b"},
	} {
		if got := bound(Parse([]byte(c.text)), "EVAL text 2 a b x 7"); got != c.want {
			t.Errorf("%s\n got %q\nwant %q", c.text, got, c.want)
		}
	}
}
