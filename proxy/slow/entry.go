package slow

import (
	"bytes"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
)

// entry is one entry of SLOWLOG.
type entry struct {
	entryID
	addr, name string // of the connection, as Redis sees it
	spec       *command.Spec
	// args are as Redis has logged them, and argc is how many the command had.
	args [][]byte
	argc int
	// mayBeOld is set if it may be from before the rule applied. It then counts only as a late call's.
	mayBeOld bool
}

// entryID is more than the id, since a server counts from 0 again when it restarts.
type entryID struct {
	id       int64
	unixTime int64 // when the command ended, by the server's clock
	duration time.Duration
}

// These are how Redis shortens a command, by default to 32 arguments of 128 bytes, and hides a password.
var (
	moreArguments = regexp.MustCompile(`^\.\.\. \((\d+) more arguments\)$`)
	moreBytes     = regexp.MustCompile(`\.\.\. \((\d+) more bytes\)$`)
	redacted      = []byte("(redacted)")
)

// parseEntries reads go-redis's reply to SLOWLOG GET, and leaves out what it does not understand.
func parseEntries(reply any) (entries []*entry) {
	items, _ := reply.([]any)
	for _, item := range items {
		fields, _ := item.([]any)
		if len(fields) < 6 {
			continue
		}
		e := &entry{}
		e.id, _ = fields[0].(int64)
		e.unixTime, _ = fields[1].(int64)
		microseconds, _ := fields[2].(int64)
		e.duration = time.Duration(microseconds) * time.Microsecond
		words, _ := fields[3].([]any)
		e.setArgs(words)
		e.addr, _ = fields[4].(string)
		e.name, _ = fields[5].(string)
		entries = append(entries, e)
	}
	return entries
}

func (e *entry) setArgs(words []any) {
	e.argc = len(words)
	for i, word := range words {
		text, _ := word.(string)
		if found := moreArguments.FindStringSubmatch(text); found != nil && i == len(words)-1 {
			more, _ := strconv.Atoi(found[1])
			e.argc = i + more
			break
		}
		e.args = append(e.args, []byte(text))
	}
	e.spec = command.Lookup(e.args)
}

// cutWord splits a logged argument into its start and the number of bytes that Redis has left out.
func cutWord(logged []byte) (start []byte, missing int) {
	if !bytes.HasSuffix(logged, []byte("bytes)")) {
		return logged, 0
	}
	if found := moreBytes.FindSubmatch(logged); found != nil {
		missing, _ = strconv.Atoi(string(found[1]))
		return logged[:len(logged)-len(found[0])], missing
	}
	return logged, 0
}

// shows reports whether Redis would log r, a request of c, with the entry's arguments.
func (e *entry) shows(c *call, r *request) bool {
	if r.spec != e.spec || r.Argc != e.argc && !c.shortened {
		return false
	}
	for i, arg := range r.Args[:min(len(r.Args), len(e.args))] {
		if bytes.Equal(arg, e.args[i]) || bytes.Equal(e.args[i], redacted) {
			continue
		}
		if start, missing := cutWord(e.args[i]); len(arg) != len(start)+missing || !bytes.HasPrefix(arg, start) {
			return false
		}
	}
	return true
}

func (e *entry) hasShortenedScript() bool {
	text, form := e.spec.ScriptIn(e.args)
	_, missing := cutWord(text)
	return form == command.ScriptText && missing > 0
}

// hasClient is false for a command that a script or a module has called, on Redis. Valkey gives those
// the address of the script's client.
func (e *entry) hasClient() bool { return e.addr != "" && e.addr != "?:0" }

// cameByTCP is false for a Unix socket, whose clients all have the same address.
func (e *entry) cameByTCP() bool {
	host, _, _ := net.SplitHostPort(e.addr)
	_, err := netip.ParseAddr(host)
	return err == nil
}

// enclosingScript returns the script that may have called the first of the entries, which are in order
// of their ids. A script is logged right after its calls, and has taken at least as long as they have.
func enclosingScript(entries []*entry) *entry {
	first := entries[0]
	var inside time.Duration
	for _, e := range entries {
		if e.addr != first.addr {
			return nil
		}
		if !e.spec.Flags.Has(command.Script) {
			inside += e.duration
			continue
		}
		sinceFirst := time.Duration(e.unixTime-first.unixTime) * time.Second
		if e == first || inside > e.duration || sinceFirst > e.duration+time.Second {
			return nil
		}
		return e
	}
	return nil
}
