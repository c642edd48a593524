//go:build linux

package safety

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// step is a command, and a judge of its reply.
type step struct {
	args    []string
	accepts func(reply string) bool
	access  *access // what it does to a shared list, if anything
}

func exactly(want string, args ...string) step {
	return step{args: args, accepts: func(reply string) bool { return reply == want }}
}

func startingWith(want string, args ...string) step {
	return step{args: args, accepts: func(reply string) bool { return strings.HasPrefix(reply, want) }}
}

// chaosClient sends pipelines in which every reply can be told from every other client's.
// It accepts a closed connection at any time, and nothing else that Redis would not do.
type chaosClient struct {
	*chaos
	id     int
	random *rand.Rand

	conn   *redistest.Conn
	user   string
	db     int
	tokens int

	accesses        []*access
	replies, closes int
}

func (c *chaosClient) run(until time.Time) {
	for time.Now().Before(until) && !c.t.Failed() {
		if c.conn == nil {
			c.connect()
		} else {
			c.act()
		}
		time.Sleep(time.Duration(c.random.Int64N(int64(2 * c.thinkTime))))
	}
	c.disconnect()
}

func (c *chaosClient) connect() {
	conn, err := net.Dial("tcp", c.proxy.Addr)
	if err != nil {
		c.t.Errorf("client %d: %v", c.id, err)
		return
	}
	c.conn, c.user, c.db = redistest.Wrap(c.t, conn), "default", 0
	c.conn.Timeout = harness.Timeout
	switch c.id % 5 {
	case 0:
		c.user = "alice"
		c.exchange(exactly(ok, "AUTH", "alice", "secret"))
	case 1:
		c.user = "alice"
		c.exchange(startingWith("%", "HELLO", "3", "AUTH", "alice", "secret"))
	}
}

func (c *chaosClient) disconnect() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

func (c *chaosClient) act() {
	switch roll := c.random.IntN(100); {
	case roll < 2: // leave with replies on their way
		c.send(c.pipeline())
		c.disconnect()
	case roll < 3: // leave in mid-request
		_, _ = io.WriteString(c.conn.NetConn, redistest.Encode("RPUSH", c.pickList().key, c.longToken())[:40*kib])
		c.disconnect()
	case roll < 10:
		watched := c.token()
		for _, s := range append([]step{exactly(ok, "WATCH", watched)}, c.transaction()...) {
			if !c.exchange(s) {
				break
			}
		}
	case roll < 13:
		c.hearOwnMessage()
	default:
		c.exchange(c.pipeline()...)
	}
}

func (c *chaosClient) pipeline() (steps []step) {
	for range 1 + c.random.IntN(1<<c.random.IntN(6)) {
		steps = append(steps, c.pick()...)
	}
	return append(steps, c.echo(c.token()))
}

func (c *chaosClient) pick() []step {
	switch roll := c.random.IntN(200); {
	case roll < 60:
		return []step{c.push(c.pickList(), "RPUSH")}
	case roll < 70:
		return []step{c.push(c.pickList(), "EVAL", "return redis.call('RPUSH', KEYS[1], ARGV[1])", "1")}
	case roll < 80:
		return c.transaction()
	case roll < 100:
		return []step{c.read(c.pickList())}
	case roll < 106:
		c.db = c.random.IntN(chaosDatabases)
		return []step{exactly(ok, "SELECT", strconv.Itoa(c.db))}
	case roll < 112:
		return []step{exactly(bulk(c.user), "ACL", "WHOAMI")}
	case roll < 118:
		token := c.token()
		return []step{exactly(":1\r\n", "RPUSH", token, token), exactly("*2\r\n"+bulk(token)+bulk(token), "BLPOP", token, "0")}
	case roll < 122:
		// Whether it is refused depends on the policy of the moment.
		return []step{{args: []string{"SMEMBERS", "big"}, accepts: func(reply string) bool {
			return strings.HasPrefix(reply, "-BIGKEY") || strings.HasPrefix(reply[1:], fmt.Sprint(chaosBigSet, "\r\n"))
		}}}
	case roll < 125:
		token := c.token()
		return []step{{args: []string{"MODULE.GET", token}, accepts: func(reply string) bool {
			return strings.HasPrefix(reply, "-ERR unknown") && strings.Contains(reply, token)
		}}}
	case roll < 126:
		key, value := c.token(), c.longToken()
		return []step{exactly(ok, "SET", key, value), exactly(bulk(value), "GET", key), exactly(":1\r\n", "DEL", key)}
	case roll < 127:
		return []step{c.push(list{c.db, hotList}, "RPUSH"), c.read(list{c.db, hotList})}
	case roll < 140:
		return []step{c.read(list{c.db, hotList})}
	}
	return []step{c.echo(c.token())}
}

func (c *chaosClient) token() string {
	c.tokens++
	return fmt.Sprintf("<%d.%d>", c.id, c.tokens)
}

func (c *chaosClient) longToken() string {
	token := c.token()
	return strings.Repeat(token, (48*kib<<c.random.IntN(5))/len(token))
}

func (c *chaosClient) echo(token string) step { return exactly(bulk(token), "ECHO", token) }

// pickList moves on to new lists as time passes, so that each stays short.
func (c *chaosClient) pickList() list {
	return list{db: c.db, key: fmt.Sprintf("list:%d:%d", c.now()/int64(250*time.Millisecond), c.random.IntN(3))}
}

func (c *chaosClient) push(to list, command ...string) step {
	a := &access{list: to, token: c.token()}
	return step{args: append(command, a.list.key, a.token), access: a, accepts: func(reply string) bool {
		_, err := fmt.Sscanf(reply, ":%d\r\n", &a.length)
		a.length -= to.padding()
		return err == nil
	}}
}

func (c *chaosClient) read(from list) step {
	a := &access{list: from}
	return step{args: []string{"LRANGE", a.list.key, "0", "-1"}, access: a, accepts: func(reply string) bool {
		lines := strings.Fields(reply)
		for i := 2 + 2*from.padding(); i < len(lines); i += 2 {
			a.contents = append(a.contents, lines[i])
		}
		return reply[0] == '*'
	}}
}

func (c *chaosClient) transaction() []step {
	push, token := c.push(c.pickList(), "RPUSH"), c.token()
	exec := step{args: []string{"EXEC"}, access: push.access, accepts: func(reply string) bool {
		rest, isMine := strings.CutPrefix(reply, "*2\r\n"+bulk(token))
		return isMine && push.accepts(rest)
	}}
	return []step{exactly(ok, "MULTI"), exactly("+QUEUED\r\n", "ECHO", token), exactly("+QUEUED\r\n", push.args...), exec}
}

func (c *chaosClient) hearOwnMessage() {
	channel := c.token()
	frame := func(kind, tail string, args ...string) step {
		return step{args: args, accepts: func(reply string) bool { return reply[1:] == "3\r\n"+bulk(kind)+bulk(channel)+tail }}
	}
	if c.exchange(frame("subscribe", ":1\r\n", "SUBSCRIBE", channel)) {
		if err := c.server.Client().Publish(c.t.Context(), channel, channel).Err(); err != nil {
			c.t.Errorf("publishing: %v", err)
		}
		_ = c.exchange(frame("message", bulk(channel))) && c.exchange(frame("unsubscribe", ":0\r\n", "UNSUBSCRIBE"))
	}
}

// send writes the steps in two pieces, split anywhere.
func (c *chaosClient) send(steps []step) {
	var wire strings.Builder
	pipeline := c.pipelines.Add(1)
	for _, s := range steps {
		if s.args != nil {
			wire.WriteString(redistest.Encode(s.args...))
		}
		if s.access != nil {
			s.access.sent, s.access.pipeline = c.now(), pipeline
			c.accesses = append(c.accesses, s.access)
		}
	}
	split := c.random.IntN(wire.Len() + 1)
	_ = c.conn.NetConn.SetWriteDeadline(time.Now().Add(harness.Timeout))
	for _, piece := range []string{wire.String()[:split], wire.String()[split:]} {
		_, _ = io.WriteString(c.conn.NetConn, piece) // the read shows a close
	}
}

// exchange reports whether every reply came.
func (c *chaosClient) exchange(steps ...step) bool {
	c.send(steps)
	for i, s := range steps {
		reply, err := c.conn.TryRead()
		if err == nil && s.accepts(reply) {
			c.replies++
			if s.access != nil {
				s.access.answered = c.now()
			}
			continue
		}
		if err == nil || os.IsTimeout(err) || strings.Contains(err.Error(), "not RESP") {
			var sent []string
			for _, s := range steps {
				sent = append(sent, fmt.Sprintf("%.30s", s.args))
			}
			c.t.Errorf("client %d: step %d, %.60q, got %.200q and error %v; the pipeline was %v", c.id, i, s.args, reply, err, sent)
		}
		c.closes++
		c.disconnect()
		return false
	}
	return true
}
