package session

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
)

// clusterMenu is what clients write. An @ becomes the client's number, so that each has keys of its own.
var clusterMenu = []string{
	"RPUSH {a}x@ #", "RPUSH {a}y@ #", "RPUSH {b}x@ #",
	"MSET {a}x@ # {a}y@ #", "MSET {a}x@ # {b}x@ # {a}y@ #", "EVAL s 2 {a}x@ {a}y@ #",
	"MULTI,RPUSH {a}x@ #,RPUSH {a}y@ #,EXEC",
}

var movingSlots = []int{topology.Slot([]byte("a")), topology.Slot([]byte("b"))}

// playOnCluster runs a script of three-byte moves, and returns each client's writes.
func (w *world) playOnCluster(script []byte) [][]toyWrite {
	writes := make([][]toyWrite, 2)
	for range writes {
		w.connect()
	}
	for move := 0; len(script) >= 3; move, script = move+1, script[3:] {
		who, amount := int(script[1])%len(writes), int(script[2])
		switch c, kind := w.clients[who], script[0]%32; {
		case kind < 11:
			write := newToyWrite(clusterMenu[amount%len(clusterMenu)], who, move)
			writes[who] = append(writes[who], write)
			for _, line := range write.commands {
				c.incoming = append(c.incoming, resp.Command(strings.Fields(line)...)...)
			}
		case kind < 15:
			w.deliver(&c.fakeConn, 1+amount*amount)
		case kind < 22 && len(w.links) > 0:
			w.serveSome(w.links[int(script[1])%len(w.links)], 1+amount%4, 1+amount)
		case kind < 27:
			w.cluster.step(movingSlots[amount%4/3], amount/4)
		case kind < 30:
			w.pass(time.Duration(amount) * time.Millisecond / 8)
		case kind == 30:
			w.settle()
		default:
			w.setRoutes(w.cluster.routes())
		}
	}
	return writes
}

// checkScriptOnCluster checks that each write is applied once if it is acknowledged, and
// in its client's order on every key. One that fails may only have got TRYAGAIN, and not have run.
func checkScriptOnCluster(t *testing.T, script []byte, sharing bool) {
	t.Helper()
	w := newWorld(t, sharing)
	w.cluster = newToyCluster()
	w.setRoutes(w.cluster.routes())
	writes := w.playOnCluster(script[:min(len(script), 1200)])
	for _, slot := range movingSlots {
		for w.cluster.migrating[slot] {
			w.cluster.step(slot, 0)
		}
	}
	for range 400 {
		w.settle()
		w.pass(20 * time.Millisecond)
	}
	for i, c := range w.clients {
		w.checkWrites(c.written, writes[i])
	}
	w.closeAll()
	for _, line := range w.logs.All() {
		t.Errorf("%s: %v", line.Message, line.ContextMap())
	}
}

func (w *world) checkWrites(replies []byte, writes []toyWrite) {
	w.t.Helper()
	want := map[string][]string{}
	for _, write := range writes {
		var last resp.Value
		for range write.commands {
			var size int
			last, size = resp.ParseValue(replies)
			replies = replies[size:]
		}
		value, keys := strconv.Itoa(write.value), write.keys()
		succeeded := string(last.Raw) == "+OK\r\n" || strings.HasSuffix(string(last.Raw), ":"+value+"\r\n")
		if !succeeded && last.ErrorKind() != resp.TryAgain {
			w.t.Fatalf("%q got %q", write.commands, last.Raw)
		}
		isSplit := len(keys) == 3 // after an error, its other parts may have run
		for _, key := range keys {
			if succeeded || isSplit && slices.Contains(w.cluster.writesTo(key), value) {
				want[key] = append(want[key], value)
			} else if want[key] == nil {
				want[key] = []string{}
			}
		}
	}
	for key, values := range want {
		if got := w.cluster.writesTo(key); !slices.Equal(got, values) {
			w.t.Errorf("%s holds %v, but its client wrote %v", key, got, values)
		}
	}
	if len(replies) > 0 {
		w.t.Errorf("replies that nobody asked for: %q", replies)
	}
}

func (c *toyCluster) writesTo(key string) []string {
	if c.keys[key] == nil {
		return nil
	}
	return c.keys[key].writes
}
