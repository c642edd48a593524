package session

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/topology"
)

// menu is what clients say. A # becomes a word that is used only once.
var menu = []string{
	"GET #", "GET #", "SET k #", "HGETALL #", "HGETALL big", "KEYS *", "BLPOP k #",
	"MULTI", "EXEC", "DISCARD", "WATCH k", "UNWATCH", "MULTI,SET k #,HGETALL #,EXEC", "MULTI,SET k #,HGETALL big,EXEC",
	"SELECT 0", "SELECT 1", "SELECT 99", "RESET", "CLIENT SETNAME #", "SELECT 1,HGETALL #,SELECT 0,GET #,SELECT 1,SELECT 99,HGETALL big,SELECT 0",
	"WATCH k,MULTI,HGETALL #,EXEC,WATCH k,GET #", "SET k " + strings.Repeat("v", 100_000) + "#",
	// The model does not say what these do inside MULTI.
	"!EVAL s 0 #", "!MODULE.COMMAND #",
	"!AUTH ann good", "!AUTH bob good", "!AUTH ann bad", "!CLIENT REPLY OFF", "!CLIENT REPLY ON", "!SUBSCRIBE c", "!UNSUBSCRIBE c",
}

// play runs a script of three-byte moves, and reports whether it cut any link.
func (w *world) play(script []byte) (cut bool) {
	for range 3 {
		w.connect()
	}
	for move := 0; len(script) >= 3; move, script = move+1, script[3:] {
		c, amount := w.clients[int(script[1])%len(w.clients)], int(script[2])
		switch kind := script[0] % 64; {
		case kind < 28:
			for i, line := range strings.Split(menu[amount%len(menu)], ",") {
				line, outsideOnly := strings.CutPrefix(line, "!")
				if !c.ending && (!outsideOnly || !c.direct.inMulti) {
					c.send(strings.Replace(line, "#", fmt.Sprintf("m%d.%d", move, i), 1))
				}
			}
		case kind < 42:
			w.deliver(&c.fakeConn, 1+amount*amount)
		case kind < 55 && len(w.links) > 0:
			w.serve(w.links[int(script[1])%len(w.links)], 1+amount)
		case kind < 61:
			w.pass(time.Duration(amount) * time.Millisecond / 8)
		case kind == 61:
			w.settle()
		case kind == 62 && amount < 64:
			c.ending = true
			w.settle() // with time standing still, no call counts as blocked
			w.connect()
		case kind == 63 && amount < 32 && len(w.links) > 0:
			link := w.links[int(script[1])%len(w.links)]
			link.incoming, link.ending, cut = nil, true, true
		}
	}
	return cut
}

// closeAll ends every client, and checks that nothing is left behind.
func (w *world) closeAll() {
	w.t.Helper()
	for _, c := range w.clients {
		c.ending = true
	}
	for range 4 {
		w.settle()
		w.pass(20 * time.Second)
	}
	w.settle()
	if h := w.hub; len(h.sessions) > 0 || w.buffers.InUse() != 0 || len(w.links) > 0 || len(w.timers) > 0 ||
		h.logins.Busy() || h.permissions.Busy() {
		w.t.Errorf("left behind: %d sessions, %d bytes, %d links, %d timers; checking a password: %t, a permission: %t",
			len(h.sessions), w.buffers.InUse(), len(w.links), len(w.timers), h.logins.Busy(), h.permissions.Busy())
	}
	w.hub.tasks.Trim()
}

func checkScript(t *testing.T, script []byte, sharing bool) {
	t.Helper()
	w := newWorld(t, sharing)
	cut := w.play(script[:min(len(script), 3000)])
	for range 3 {
		w.settle()
		w.pass(time.Second)
	}
	w.checkOutcome(cut)
}

// checkOutcome compares what each client got with what it should have, and then ends them all.
func (w *world) checkOutcome(cut bool) {
	t := w.t
	t.Helper()
	for i, c := range w.clients {
		if got, want := c.got(), string(c.want); got != want && (!cut || !c.closed || !strings.HasPrefix(want, got)) {
			same := 0
			for same < min(len(got), len(want)) && got[same] == want[same] {
				same++
			}
			same = max(0, same-60)
			t.Errorf("client %d (closed: %t) got\n%.200q\nwant\n%.200q", i, c.closed, got[same:], want[same:])
		}
	}
	for request, times := range w.ran {
		if times > 1 && strings.Contains(request, ".") || request == "HGETALL big" || request == "KEYS *" {
			t.Errorf("%.40s ran %d times", request, times)
		}
	}
	w.closeAll()
	for _, line := range w.logs.All() {
		t.Errorf("%s: %v", line.Message, line.ContextMap())
	}
}

// FuzzSessions checks that whatever the order of events, each client gets what a
// connection of its own would have, or the start of that and a close if a link is cut.
// On a Cluster, it checks each client's order on a key while slots move.
func FuzzSessions(f *testing.F) {
	for seed := range byte(150) {
		script := make([]byte, 60+6*int(seed))
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(script)
		f.Add(script, seed%5 != 0, false)
		f.Add(script, seed%5 != 0, true)
	}
	f.Fuzz(func(t *testing.T, script []byte, sharing, onCluster bool) {
		if onCluster {
			checkScriptOnCluster(t, script, sharing)
		} else {
			checkScript(t, script, sharing)
		}
	})
}

func TestPanicClosesOnlyItsClient(t *testing.T) {
	for name, arm := range map[string]func(*fakeClient){
		"on a request":   func(c *fakeClient) { c.panicsOnInspection = true; c.send("HGETALL k") },
		"in a task":      func(c *fakeClient) { c.panicsOnWrite = true; c.send("SELECT 1") },
		"amid its reply": func(c *fakeClient) { c.panicsOnWrite = true; c.send("GET k") },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, true)
			victim, bystander := w.connect(), w.connect()
			victim.send("GET a")
			bystander.send("GET b")
			w.settle()
			arm(victim)
			w.settle()
			bystander.send("GET c")
			w.settle()
			if !victim.closed || bystander.closed || bystander.got() != string(bystander.want) || w.logs.FilterMessage("panic").Len() != 1 {
				t.Errorf("victim closed: %t; bystander closed: %t, got %q; logged %v", victim.closed, bystander.closed, bystander.got(), w.logs.All())
			}
			w.closeAll()
		})
	}
}

func TestATransactionDoesNotCarryOnAfterAFailover(t *testing.T) {
	w := newWorld(t, true)
	c := w.connect()
	c.send("MULTI")
	w.settle()
	c.send("SET k first")
	w.deliver(&c.fakeConn, 100) // its reply is on the way when the primary changes
	w.routes = &topology.Map{Known: true, Nodes: []topology.Node{{Network: "tcp", Addr: "redis:2"}}}
	w.hub.followTopology()
	c.send("SET k second")
	w.settle()
	if !c.closed || len(w.ran) > 0 {
		t.Errorf("closed: %t; Redis ran %v", c.closed, w.ran)
	}
	w.closeAll()
}

func TestPlainCommandsAllocateNothing(t *testing.T) {
	w := newWorld(t, true)
	c := w.connect()
	for range 100 {
		c.send("GET k")
	}
	requests := c.incoming
	w.settle()
	link, replies := w.links[0], c.want
	if allocations := testing.AllocsPerRun(200, func() {
		c.written, link.written = c.written[:0], link.written[:0]
		c.handler.OnData(requests)
		w.hub.Settle()
		link.handler.OnData(replies)
		w.hub.Settle()
	}); allocations != 0 || string(c.written) != string(replies) {
		t.Errorf("%v allocations for 100 commands, and %d of %d reply bytes", allocations, len(c.written), len(replies))
	}
}
