package cluster

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/redcon"
	"pgregory.net/rapid"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/buffer"
	"github.com/respguard/respguard/test/redistest"
)

func words(text string) [][]byte { return bytes.Fields([]byte(text)) }

func specOf(text string) *command.Spec { return command.Lookup(words(text)) }

// wire reads replies that are written with a space for each CRLF, and a bar between them.
func wire(text string) (replies [][]byte) {
	for reply := range strings.SplitSeq(text, "|") {
		replies = append(replies, []byte(strings.ReplaceAll(reply+" ", " ", "\r\n")))
	}
	return replies
}

// join gives a Joiner the replies side by side, step bytes at a time, and reads its own in such steps.
func join(j *Joiner, replies [][]byte, step int) (reply []byte) {
	var pool buffer.Pool
	for at, more := 0, true; more; at += step {
		more = false
		for i, r := range replies {
			if at < len(r) {
				j.Add(&pool, i, r[at:min(at+step, len(r))])
				more = true
			}
		}
	}
	j.Finish()
	for ended := false; !ended; {
		_, ended = j.WriteSome(func(p []byte) { reply = append(reply, p...) }, step)
	}
	j.Release(&pool)
	return reply
}

// A split request, run piece by piece on one server, must do what the whole does on another database.
func TestSplitAndJoinMatchOneServer(t *testing.T) {
	server := redistest.Start(t)
	whole, pieced := redistest.Dial(t, server.Addr), redistest.Dial(t, server.Addr)
	pieced.Do("SELECT", "1")
	const wrongArity = "-ERR wrong number of arguments" // the rest varies in 6.2
	key := rapid.StringMatching(`(\{[ab]?\})?[a-e\r\n]{0,2}`)
	rapid.Check(t, func(t *rapid.T) {
		protocol := rapid.SampledFrom([]string{"2", "3"}).Draw(t, "protocol")
		whole.Do("HELLO", protocol)
		pieced.Do("HELLO", protocol)
		request := []string{rapid.SampledFrom([]string{"MSET", "mset", "MGET", "DEL", "UNLINK", "EXISTS", "TOUCH"}).Draw(t, "name")}
		least := rapid.SampledFrom([]int{0, 1, 130}).Draw(t, "least")
		request = append(request, rapid.SliceOfN(key, least, least+9).Draw(t, "arguments")...)
		args, _ := resp.SplitRequest(resp.Command(request...), nil)
		spec := command.Lookup(args)

		parts, joiner := Split(spec, resp.Command(request...))
		seen := map[int]bool{}
		var replies [][]byte
		for i := range parts.Len() {
			part, slot := parts.Append(nil, i), parts.Slot(i)
			own, _ := resp.SplitRequest(part, nil)
			for _, at := range spec.AppendKeys(nil, own) {
				if topology.Slot(own[at]) != slot || seen[slot] {
					t.Fatalf("slot %d has %q", slot, part)
				}
			}
			seen[slot] = true
			pieced.Write(string(part))
			replies = append(replies, []byte(pieced.ReadRaw()))
		}
		if got, want := string(join(joiner, replies, rapid.IntRange(1, 40).Draw(t, "step"))), whole.Do(request...); got != want && (!strings.HasPrefix(got, wrongArity) || !strings.HasPrefix(want, wrongArity)) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestJoinOfFailures(t *testing.T) {
	for replies, want := range map[string]string{
		"*1 _|-FIRST|-SECOND": "-FIRST\r\n",
		"*1 _|*2 _ _|*1 _":    "-" + unmergeable + "\r\n",
		"*1 _|*0|*1 _":        "-" + unmergeable + "\r\n",
		"*1 _|:1|*1 $1 a":     "-" + unmergeable + "\r\n",
	} {
		_, joiner := Split(specOf("MGET"), resp.Command("MGET", "a", "b", "c"))
		if got := string(join(joiner, wire(replies), 3)); got != want {
			t.Errorf("%s: got %q, want %q", replies, got, want)
		}
	}
}

func TestGather(t *testing.T) {
	for _, c := range []struct{ command, replies, want string }{
		{"DBSIZE", ":1|:20|:300", ":321"},
		{"DBSIZE", ":1|-FIRST|-SECOND", "-FIRST"},
		{"FLUSHALL", "+OK|+OK", "+OK"},
		{"FLUSHALL", "+OK|!4 OOPS", "!4 OOPS"},
		{"SCRIPT EXISTS a b c", "*3 :1 :1 :0|*3 :1 :0 :1", "*3 :1 :0 :0"},
		{"SCRIPT KILL", "-NOTBUSY|+OK|-NOTBUSY", "+OK"},
		{"SCRIPT KILL", "-NOTBUSY|-UNKILLABLE|-NOTBUSY", "-UNKILLABLE"},
		{"SCRIPT KILL", "-NOTBUSY|-NOTBUSY", "-NOTBUSY"},
		{"RANDOMKEY", "$-1|$1 k|$-1", "$1 k"},
		{"RANDOMKEY", "_|_", "_"},
		{"RANDOMKEY", "_|-LOADING", "-LOADING"},
		{"PUBSUB CHANNELS", "*2 $1 a $1 b|*0|*2 $1 c $1 a", "*3 $1 a $1 b $1 c"},
		{"PUBSUB NUMSUB a b", "*4 $1 a :1 $1 b :0|*4 $1 a :2 $1 b :5", "*4 $1 a :3 $1 b :5"},
		{"PUBSUB NUMSUB a", "%1 $1 a :1|%1 $1 a :2", "%1 $1 a :3"},
		{"PUBSUB NUMSUB", "*0|*0", "*0"},
	} {
		if got, want := Gather(specOf(c.command), wire(c.replies)), wire(c.want)[0]; !bytes.Equal(got, want) {
			t.Errorf("%s of %s: got %q, want %q", c.command, c.replies, got, want)
		}
	}
}

func TestRandomKeyComesFromAnyShard(t *testing.T) {
	seen := map[string]bool{}
	for range 200 {
		seen[string(Gather(specOf("RANDOMKEY"), wire("$1 a|$1 b|$1 c")))] = true
	}
	if len(seen) != 3 {
		t.Errorf("saw %v", seen)
	}
}

func scanStep(cursor uint64) []byte {
	return append(redcon.AppendBulkUint([]byte("*2\r\n"), cursor), "*1\r\n$1\r\nk\r\n"...)
}

func TestScanVisitsEachCursorOfEachNode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		walks := rapid.SliceOfN(rapid.SliceOfN(rapid.Uint64Range(1, 1<<54-1), 0, 3), 1, 40).Draw(t, "cursors")
		cursor, steps := "0", 0
		for wantNode, walk := range walks {
			previous := uint64(0)
			for _, next := range append(walk, 0) {
				if steps++; steps > 1 && cursor == "0" {
					t.Fatal("the walk ended early")
				}
				node, request, _ := ScanRequest(words("scan "+cursor+" MATCH k*"), len(walks))
				if node != wantNode || !bytes.Equal(request, resp.Command("scan", strconv.FormatUint(previous, 10), "MATCH", "k*")) {
					t.Fatalf("node %d got %q; want node %d at %d", node, request, wantNode, previous)
				}
				reply, _ := resp.ParseValue(ScanReply(nil, scanStep(next), node, len(walks)))
				if string(reply.Items[1].Raw) != "*1\r\n$1\r\nk\r\n" {
					t.Fatalf("got %q", reply.Raw)
				}
				cursor, previous = string(reply.Items[0].Text), next
			}
		}
		if cursor != "0" {
			t.Fatalf("the walk ended at %s", cursor)
		}
	})
}

func TestScanEdges(t *testing.T) {
	step, _ := resp.ParseValue(ScanReply(nil, scanStep(77), 1, 3))
	for _, nodes := range []int{2, 4} {
		if node, request, _ := ScanRequest([][]byte{[]byte("SCAN"), step.Items[0].Text}, nodes); node != 0 || !bytes.Equal(request, resp.Command("SCAN", "0")) {
			t.Errorf("with %d primaries in place of 3, node %d got %q", nodes, node, request)
		}
	}
	for _, cursor := range []string{"x", "1.5", "18446744073709551616"} {
		if _, _, reply := ScanRequest(words("SCAN "+cursor), 3); string(reply) != "-ERR invalid cursor\r\n" {
			t.Errorf("%s: %q", cursor, reply)
		}
	}
	for nodes, widest := range map[int]uint64{1: 1<<64 - 1, 2: 1<<59 - 1, 3: 1<<58 - 1} {
		step, _ := resp.ParseValue(ScanReply(nil, scanStep(widest), nodes-1, nodes))
		node, request, _ := ScanRequest([][]byte{[]byte("SCAN"), step.Items[0].Text}, nodes)
		if node != nodes-1 || !bytes.Equal(request, resp.Command("SCAN", strconv.FormatUint(widest, 10))) {
			t.Errorf("of %d primaries, node %d got %q for the cursor %d", nodes, node, request, widest)
		}
	}
	if got := ScanReply(nil, scanStep(1<<58), 0, 3); !isError(got) {
		t.Errorf("a cursor that does not fit gave %q", got)
	}
	if got := string(ScanReply(nil, []byte("-NOPERM\r\n"), 0, 3)); got != "-NOPERM\r\n" {
		t.Errorf("an error became %q", got)
	}
}

// outline is the types in a reply, and the names in its maps.
func outline(v resp.Value) string {
	text := string(v.Type)
	for i, item := range v.Items {
		if v.Type == '%' && i%2 == 0 {
			text += string(item.Text)
		}
		text += "(" + outline(item) + ")"
	}
	return text
}

func TestDescribeHasTheFormOfARealNode(t *testing.T) {
	node := redistest.StartCluster(t, 1, 0).Primaries[0]
	c := redistest.Dial(t, node.Addr)
	for _, protocol := range []int{2, 3} {
		c.Do("HELLO", strconv.Itoa(protocol))
		for _, name := range []string{"SLOTS", "SHARDS", "NODES", "INFO", "MYID"} {
			reply := Describe(nil, specOf("CLUSTER "+name), "[::1]:7000", protocol)
			got, size := resp.ParseValue(reply)
			want, _ := resp.ParseValue([]byte(c.Do("CLUSTER", name)))
			// Before 7.0 these two differ, and Valkey has more fields in SHARDS.
			isComparable := name != "SLOTS" && name != "SHARDS" || node.AtLeast(7, 0) && (name == "SLOTS" || !node.IsValkey)
			if size != len(reply) || got.IsError() || isComparable && outline(got) != outline(want) {
				t.Errorf("RESP%d %s: got %q, and Redis gives %q", protocol, name, reply, want.Raw)
			}
		}
	}
	if got := Describe(nil, specOf("CLUSTER SLOTS"), "/run/respguard.sock", 2); !bytes.Contains(got, []byte("cluster.announce")) {
		t.Errorf("on a Unix socket: %q", got)
	}
}

func BenchmarkSplitAndJoin(b *testing.B) {
	for _, keys := range []int{2, 10, 100, 10_000, 1_000_000} {
		args := words("MGET")
		for i := range keys {
			args = append(args, fmt.Appendf(nil, "user:%d", i))
		}
		spec := command.Lookup(args)
		request := resp.AppendCommand(nil, args...)
		parts, _ := Split(spec, request)
		var replies [][]byte
		for i := range parts.Len() {
			n := resp.WordsOf(parts.Append(nil, i)).Left - 1
			replies = append(replies, append(redcon.AppendArray(nil, n), strings.Repeat("$5\r\nvalue\r\n", n)...))
		}
		b.Run(strconv.Itoa(keys), func(b *testing.B) {
			for b.Loop() {
				_, joiner := Split(spec, request)
				join(joiner, replies, 1<<20)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*keys), "ns/key")
		})
	}
}
