package guards

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

const (
	limit = 10000 // the default, in elements

	refused = "-BIGKEY "
	queued  = "+QUEUED"
	aborted = "-EXECABORT Transaction discarded because of previous errors."
)

// A stage is a server with a proxy in front of it, and one client of the proxy.
type stage struct {
	*harness.Proxy
	t      *testing.T
	server *redistest.Server
	direct *redistest.Conn // bypasses the proxy, which has thus never seen the keys
	client *redistest.Conn
}

func start(t *testing.T, config string, flags ...string) *stage {
	t.Helper()
	t.Parallel()
	return startWith(t, harness.Options{Config: config, Flags: flags})
}

func startWith(t *testing.T, o harness.Options, serverArgs ...string) *stage {
	t.Helper()
	server, proxy := harness.Front(t, o, serverArgs...)
	return &stage{Proxy: proxy, t: t, server: server, direct: redistest.Dial(t, server.Addr), client: proxy.Dial()}
}

// adders holds, by type, the Lua that adds element i to a key.
var adders = map[string]string{
	"hash":   "'hset', KEYS[1], 'f' .. i, i",
	"set":    "'sadd', KEYS[1], 'm' .. i",
	"list":   "'rpush', KEYS[1], i",
	"zset":   "'zadd', KEYS[1], i, 'm' .. i",
	"lex":    "'zadd', KEYS[1], 0, string.format('%05d', i)",
	"stream": "'xadd', KEYS[1], i .. '-0', 'f', i",
}

// fill gives key the elements 1 to n.
func (s *stage) fill(kind, key string, n int) {
	s.t.Helper()
	script := fmt.Sprintf("for i = 1, %d do redis.call(%s) end", n, adders[kind])
	s.admin(fmt.Sprintf("EVAL %q 1 %q", script, key))
}

func (s *stage) admin(commands string) {
	s.t.Helper()
	harness.Must(s.t, s.direct, commands)
}

func (s *stage) expect(commands string, prefixes ...string) {
	s.t.Helper()
	harness.Expect(s.t, s.client, commands, prefixes...)
}

// expectEach asks each command by itself, and goes on after a wrong reply.
func (s *stage) expectEach(cases [][2]string) {
	s.t.Helper()
	for _, c := range cases {
		if got := harness.Ask(s.t, s.client, c[0])[0]; !strings.HasPrefix(got, c[1]) {
			s.t.Errorf("%s = %.120q, want %q", c[0], got, c[1])
		}
	}
}

func (s *stage) login(user, permissions string) *redistest.Conn {
	s.t.Helper()
	return harness.Login(s.t, s.direct, s.Dial, user, permissions)
}

func (s *stage) calls(command string) int {
	s.t.Helper()
	return harness.Calls(s.t, s.server, command)
}

// wantCalls checks how often Redis has run a command.
func (s *stage) wantCalls(command string, want int) {
	s.t.Helper()
	if got := s.calls(command); got != want {
		s.t.Fatalf("Redis ran %s %d times, want %d", command, got, want)
	}
}

// hit waits for the log line of a hit.
func (s *stage) hit(want harness.Fields) harness.Fields {
	s.t.Helper()
	want["msg"] = "big key"
	return s.WaitLog(want)
}

func (s *stage) waitHits(want float64, rule, action string) {
	s.t.Helper()
	s.WaitMetric(want, "respguard_guard_hits_total", `rule="`+rule+`"`, `action="`+action+`"`)
}

// array is the start of a reply with n items.
func array(n int) string { return "*" + strconv.Itoa(n) + "\r\n" }

// pairs returns n distinct fields with their values, as words of a command.
func pairs(n int) string {
	var words strings.Builder
	for i := range n {
		fmt.Fprintf(&words, " new%d v", i)
	}
	return words.String()
}
