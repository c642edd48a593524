package command_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/test/redistest"
)

func words(line string) (args [][]byte) {
	for _, word := range strings.Fields(line) {
		args = append(args, []byte(strings.ReplaceAll(word, `""`, "")))
	}
	return args
}

func ask(conn *redistest.Conn, args ...[]byte) resp.Value {
	conn.Write(string(resp.AppendCommand(nil, args...)))
	v, _ := resp.ParseValue([]byte(conn.ReadRaw()))
	return v
}

func texts(values []resp.Value) (all []string) {
	for _, v := range values {
		all = append(all, string(v.Text))
	}
	return all
}

func keysOf(args [][]byte) (keys []string) {
	for _, i := range command.Lookup(args).AppendKeys(nil, args) {
		keys = append(keys, string(args[i]))
	}
	return keys
}

// serverCommand is one entry of COMMAND.
type serverCommand struct {
	name                     string
	arity, first, last, step int
	flags                    []string
}

func serverCommands(entries []resp.Value) (all []serverCommand) {
	for _, entry := range entries {
		e := entry.Items
		all = append(all, serverCommand{
			name: strings.ToUpper(strings.ReplaceAll(string(e[0].Text), "|", " ")), flags: texts(e[2].Items),
			arity: int(e[1].Int), first: int(e[3].Int), last: int(e[4].Int), step: int(e[5].Int),
		})
		if len(e) > 9 {
			all = append(all, serverCommands(e[9].Items)...)
		}
	}
	return all
}

func (c *serverCommand) is(flag string) bool { return slices.Contains(c.flags, flag) }

func TestTableAgreesWithCOMMAND(t *testing.T) {
	server := redistest.Start(t)
	all := serverCommands(ask(redistest.Dial(t, server.Addr), words("COMMAND")...).Items)
	if len(all) < 200 {
		t.Fatalf("COMMAND listed only %d commands", len(all))
	}
	for _, c := range all {
		spec := command.Lookup(words(c.name))
		if spec.Name != c.name {
			t.Errorf("%s: missing from the table", c.name)
			continue
		}
		checkArity(t, spec, &c)
		if len(command.Named(c.name)) > 1 {
			continue // a container: 6.2 gives it the flags and keys of its subcommands
		}
		checkFlags(t, spec, &c)
		if !c.is("movablekeys") {
			checkFixedKeys(t, spec, &c)
		} else if !slices.ContainsFunc(movableExamples, func(line string) bool { return command.Lookup(words(line)) == spec }) {
			t.Errorf("%s: its keys move, and there is no example of it", c.name)
		}
	}
}

// olderArity lists the commands whose arity is not the same on every server.
const olderArity = ",EXPIRE,PEXPIRE,EXPIREAT,PEXPIREAT,XSETID,ZRANK,ZREVRANK,PFDEBUG,SCRIPT DEBUG," +
	"CLUSTER REPLICATE,COMMAND GETKEYS,COMMAND GETKEYSANDFLAGS,"

func checkArity(t *testing.T, spec *command.Spec, c *serverCommand) {
	t.Helper()
	lenient := strings.Contains(olderArity, ","+c.name+",") && spec.Arity < 0 && spec.Accepts(max(c.arity, -c.arity))
	if spec.Arity != c.arity && !lenient {
		t.Errorf("%s: arity %d, the server says %d", c.name, spec.Arity, c.arity)
	}
}

func checkFlags(t *testing.T, spec *command.Spec, c *serverCommand) {
	t.Helper()
	writes, reads := spec.Flags.Has(command.Write), spec.Flags.Has(command.Read)
	propagates := spec.Flags.Has(command.Script|command.Admin) || strings.HasSuffix(c.name, "PUBLISH") || strings.HasPrefix(c.name, "SCRIPT ")
	if c.is("write") != writes && (!writes || !propagates) {
		t.Errorf("%s: Write is %v, the server's flags are %v", c.name, writes, c.flags)
	}
	if c.is("readonly") != reads && !spec.Flags.Has(command.Admin) {
		t.Errorf("%s: Read is %v, the server's flags are %v", c.name, reads, c.flags)
	}
	if c.is("admin") && !spec.Flags.Has(command.Admin) {
		t.Errorf("%s: not marked Admin", c.name)
	}
	if c.is("blocking") && spec.Role != command.RoleBlocking && spec.Role != command.RoleWait {
		t.Errorf("%s: blocks, but its role is %v", c.name, spec.Role)
	}
	if c.is("denyoom") && writes && spec.Type != command.String && c.first != 0 && !spec.Flags.Has(command.Grows) &&
		!slices.Contains([]string{"XGROUP CREATE", "XGROUP CREATECONSUMER", "XSETID", "XIDMPRECORD"}, c.name) {
		t.Errorf("%s: may use memory, but is not marked Grows", c.name)
	}
}

func checkFixedKeys(t *testing.T, spec *command.Spec, c *serverCommand) {
	t.Helper()
	args := words(c.name)
	for len(args) < c.arity || (c.arity < 0 && len(args) < 4-c.arity) {
		args = append(args, fmt.Appendf(nil, "a%d", len(args)))
	}
	var want []int
	for i := c.first; i > 0 && i <= (c.last+len(args))%len(args); i += c.step {
		want = append(want, i)
	}
	if got := spec.AppendKeys(nil, args); !slices.Equal(got, want) {
		t.Errorf("%s: keys at %v, the server says %v", c.name, got, want)
	}
	if first := spec.FirstKey(args); first != c.first {
		t.Errorf("%s: first key at %d, the server says %d", c.name, first, c.first)
	}
}

var movableExamples = []string{
	"EVAL s 2 a b c", "EVAL_RO s 1 a b", "EVALSHA s 1 a", "EVALSHA_RO s 2 a b", "FCALL f 2 a b c", "FCALL_RO f 1 a b",
	"LMPOP 2 a b LEFT", "BLMPOP 0 2 a b LEFT COUNT 3", "ZMPOP 1 a MIN", "BZMPOP 0 2 a b MAX",
	"SINTERCARD 2 a b LIMIT 1", "ZINTERCARD 2 a b", "ZUNION 2 a b WITHSCORES", "ZINTER 2 a b WEIGHTS 1 2", "ZDIFF 1 a",
	"ZUNIONSTORE d 2 a b WEIGHTS 1 2", "ZINTERSTORE d 1 a", "ZDIFFSTORE d 2 a b",
	"SORT a", "SORT a BY store GET store LIMIT 0 1 STORE d", "SORT a STORE c store d", "SORT_RO a BY x",
	"GEORADIUS a 0 0 1 km", "GEORADIUS a 0 0 1 km COUNT 1 STORE d", "GEORADIUSBYMEMBER a store 1 km STOREDIST d",
	"XREAD STREAMS a b 0 0", "XREAD COUNT 1 BLOCK 0 streams streams 0", "XREADGROUP GROUP streams block NOACK STREAMS a b > >",
	"MIGRATE h 1 a 0 1", `MIGRATE h 1 "" 0 1 COPY KEYS a b`, "MSETEX 2 a 1 b 2 EX 5", "STRALGO LCS KEYS a b",
}

func TestMovableKeysAgreeWithGETKEYS(t *testing.T) {
	conn := redistest.Dial(t, redistest.Start(t).Addr)
	compared := 0
	for _, line := range movableExamples {
		args := words(line)
		if ask(conn, []byte("COMMAND"), []byte("INFO"), args[0]).Items[0].Null {
			continue // this server lacks it
		}
		reply := ask(conn, append(words("COMMAND GETKEYS"), args...)...)
		got, want := keysOf(args), texts(reply.Items)
		slices.Sort(got)
		slices.Sort(want)
		compared++
		if !slices.Equal(got, want) {
			t.Errorf("%s: keys %q, the server says %q %s", line, got, want, reply.Text)
		}
	}
	if compared < 20 {
		t.Errorf("only %d examples were compared", compared)
	}
}

func TestNonBlockingFormDoesTheSame(t *testing.T) {
	server := redistest.Start(t)
	conn := redistest.Dial(t, server.Addr)
	lines := []string{
		"BLPOP none l 0", "BRPOP none l 0", "BLMOVE l d LEFT RIGHT 0", "BRPOPLPUSH l d 0", "BZPOPMIN none z 0", "BZPOPMAX z 0",
		"XREADGROUP GROUP block block BLOCK 0 COUNT 1 STREAMS x >",
	}
	if server.AtLeast(7, 0) {
		lines = append(lines, "BLMPOP 0 2 none l RIGHT COUNT 2", "BZMPOP 0 2 none z MAX COUNT 9")
	}
	after := func(args [][]byte) (resp.Value, string) {
		for _, setUp := range []string{"FLUSHALL", "RPUSH l a b c", "ZADD z 1 a 2 b", "XADD x 1 f v", "XGROUP CREATE x block 0"} {
			ask(conn, words(setUp)...)
		}
		reply := ask(conn, args...)
		return reply, conn.Do("DEBUG", "DIGEST") + conn.Do("XPENDING", "x", "block")
	}
	for _, line := range lines {
		args := words(line)
		spec := command.Lookup(args)
		reply, want := after(args)
		repeat := spec.NonBlocking(args, reply)
		if !spec.Blocks(args) || repeat == nil || command.Lookup(repeat).Blocks(repeat) {
			t.Fatalf("%s: repeated as %q", line, repeat)
		}
		if _, got := after(repeat); got != want {
			t.Errorf("%s: %q leaves other data", line, repeat)
		}
		if spec.NonBlocking(args, resp.Value{Type: '_', Null: true}) != nil {
			t.Errorf("%s: a timeout is repeated", line)
		}
	}
}
