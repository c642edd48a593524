package guards

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/test/harness"
)

const paginate = "rules: {keys: {action: paginate}, big_read: {action: paginate}}"

// unordered returns a reply's header, and then its items, width at a time, in sorted order.
func unordered(reply string, width int) []string {
	value, _ := resp.ParseValue([]byte(reply))
	header, _, _ := strings.Cut(reply, "\r\n")
	var items []string
	for group := range slices.Chunk(value.Items, width) {
		items = append(items, string(group[0].Raw)+string(group[len(group)-1].Raw))
	}
	slices.Sort(items)
	return append([]string{header}, items...)
}

func TestPaginatedRepliesEqualRedissOwn(t *testing.T) {
	s := start(t, paginate)
	s.admin("SELECT 2 ; DEBUG POPULATE 12000")
	s.fill("hash", "hash", limit+1)
	s.fill("set", "set", limit+1)
	s.admin(`HSET hash same 1 "odd\r\n" "" ; SET "key:\x00" v`)
	s.expect("SELECT 2", "+OK")

	for _, protocol := range []string{"2", "3"} {
		s.admin("HELLO " + protocol)
		harness.Must(t, s.client, "HELLO "+protocol)
		for command, width := range map[string]int{
			"KEYS *": 1, "KEYS key:1?": 1, "KEYS none*": 1, "HGETALL hash": 2, "HKEYS hash": 1, "HVALS hash": 1, "SMEMBERS set": 1,
		} {
			want := unordered(harness.Ask(t, s.direct, command)[0], width)
			name := strings.ToLower(strings.Fields(command)[0])
			before := s.calls(name)
			replies := harness.Ask(t, s.client, "ECHO before ; "+command+" ; ECHO after")
			if got := unordered(replies[1], width); !slices.Equal(got, want) || replies[2] != "$5\r\nafter\r\n" {
				t.Errorf("RESP%s %s: %.80q with %d items, then %q; want %q with %d", protocol, command, got[0], len(got)-1, replies[2], want[0], len(want)-1)
			}
			s.wantCalls(name, before)
		}
	}
	s.hit(harness.Fields{"action": "rewritten", "rule": "keys", "command": "KEYS", "db": 2})
}

func TestPaginationOfAnEmptyPattern(t *testing.T) {
	s := start(t, paginate)
	s.admin("SET k v")
	s.expect(`KEYS ""`, array(0))
	s.admin(`SET "" v`)
	s.expect(`KEYS ""`, "*1\r\n$0\r\n")
}

func TestPaginationSeesThePipelinesEarlierWritesOnly(t *testing.T) {
	s := start(t, paginate)
	s.expect("SET a 1 ; KEYS * ; SET b 2 ; DEL a ; KEYS *", "+OK", "*1\r\n$1\r\na\r\n", "+OK", ":1", "*1\r\n$1\r\nb\r\n")
}

// SCAN repeats keys when the table shrinks under it.
func TestPaginationRepeatsNothingWhileTheKeyspaceChanges(t *testing.T) {
	s := start(t, paginate)
	s.admin("DEBUG POPULATE 300 kept ; DEBUG POPULATE 60000 doomed")
	s.client.Send("KEYS", "kept:*")
	harness.Eventually(t, "the first step", func() bool { return s.calls("scan") > 0 })
	s.admin(`EVAL "for i = 0, 59999 do redis.call('del', 'doomed:' .. i) end" 0`)
	if got, want := unordered(s.client.ReadRaw(), 1), unordered(s.direct.Do("KEYS", "kept:*"), 1); !slices.Equal(got, want) {
		t.Errorf("got %s, want %s", got[0], want[0])
	}
}

func TestWhatCannotBePaginatedIsRefused(t *testing.T) {
	s := start(t, "rules: {keys: {action: paginate}, big_read: {action: paginate}, paginate_max_bytes: 1MiB}")
	s.admin("DEBUG POPULATE 50000")
	s.fill("hash", "hash", limit+1)
	s.fill("list", "list", limit+1)
	s.wholeAndPiecemeal("MULTI ; KEYS key:1 ; HGETALL hash ; EXEC", "+OK", refused, refused, aborted)
	s.expect("KEYS * ; KEYS key:1 ; DUMP list", refused, array(1), refused)
	s.wantCalls("keys", 0)
}

func TestPaginationWidensNoACL(t *testing.T) {
	s := start(t, paginate)
	s.fill("hash", "big", limit+1)
	harness.Expect(t, s.login("scans", "~* +@all -keys -hgetall"), "KEYS * ; HGETALL big", "-NOPERM", "-NOPERM")
	harness.Expect(t, s.login("few", "~* +scan"), "KEYS *", s.keysDenial())
	harness.Expect(t, s.login("noscan", "~* +@all -scan -hscan"), "KEYS * ; HGETALL big", refused, refused)
}

func TestPaginateGivesStreamReadsACount(t *testing.T) {
	s := start(t, paginate)
	s.fill("stream", "s", limit+5)
	s.admin("XGROUP CREATE s group 0")
	entries := func(n int) string { return fmt.Sprint("*1\r\n*2\r\n$1\r\ns\r\n", array(n)) }
	const consume = "XREADGROUP GROUP group me BLOCK 0 STREAMS s >"
	s.expect("XREAD STREAMS s 0 ; XREAD COUNT 3 STREAMS s 0 ; "+consume+" ; "+consume, entries(limit), entries(3), entries(limit), entries(5))
}
