package harness

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/redistest"
)

// Commands reads commands written as in `SET k "a\r\nb" ; GET k`. A lone
// semicolon ends a command, and a quoted word is a Go string.
//
// It uses no regexp, which under the race detector takes seconds for a value of a megabyte.
func Commands(text string) [][]string {
	commands := [][]string{nil}
	for {
		text = strings.TrimLeft(text, spaces)
		if text == "" {
			return commands
		}
		word := text[:wordLength(text)]
		text = text[len(word):]
		if word == ";" {
			commands = append(commands, nil)
			continue
		}
		if word[0] == '"' {
			if unquoted, err := strconv.Unquote(word); err == nil {
				word = unquoted
			}
		}
		commands[len(commands)-1] = append(commands[len(commands)-1], word)
	}
}

const spaces = " \t\n\f\r"

// wordLength measures the word that text starts with: up to its closing quote if it has one, or else to a space.
func wordLength(text string) int {
	if text[0] == '"' {
		for i := 1; i < len(text); i++ {
			switch text[i] {
			case '\\':
				i++
			case '"':
				return i + 1
			}
		}
	}
	if end := strings.IndexAny(text, spaces); end >= 0 {
		return end
	}
	return len(text)
}

// Pipeline returns Commands(text) as a client sends them.
func Pipeline(text string) string {
	var wire strings.Builder
	for _, args := range Commands(text) {
		wire.WriteString(redistest.Encode(args...))
	}
	return wire.String()
}

// Ask sends Commands(text) in one write and returns a reply for each.
func Ask(t testing.TB, c *redistest.Conn, text string) []string {
	t.Helper()
	c.Write(Pipeline(text))
	replies := make([]string, len(Commands(text)))
	for i := range replies {
		replies[i] = c.ReadRaw()
	}
	return replies
}

// Expect is Ask, and fails the test unless each reply starts as wanted.
func Expect(t testing.TB, c *redistest.Conn, text string, prefixes ...string) {
	t.Helper()
	replies := Ask(t, c, text)
	if len(replies) != len(prefixes) {
		t.Fatalf("%.200s: %d commands, but %d wanted replies", text, len(replies), len(prefixes))
	}
	for i, reply := range replies {
		if !strings.HasPrefix(reply, prefixes[i]) {
			t.Fatalf("%.200s: reply %d is %.200q, want %.200q", text, i+1, reply, prefixes[i])
		}
	}
}

// Must is Ask, and fails the test on an error reply.
func Must(t testing.TB, c *redistest.Conn, text string) {
	t.Helper()
	for i, reply := range Ask(t, c, text) {
		if reply[0] == '-' {
			t.Fatalf("%.200s: reply %d is %q", text, i+1, reply)
		}
	}
}

// Login creates a user with these permissions through admin, and returns a new client that is
// logged in as that user.
func Login(t testing.TB, admin *redistest.Conn, dial func() *redistest.Conn, user, permissions string) *redistest.Conn {
	t.Helper()
	Must(t, admin, "ACL SETUSER "+user+" on >password "+permissions)
	c := dial()
	Must(t, c, "AUTH "+user+" password")
	return c
}

// Stat returns the number that follows label in the server's INFO, or 0 if
// there is none. Labels look like "blocked_clients:" or "cmdstat_get:calls=".
func Stat(t testing.TB, server *redistest.Server, label string) int {
	t.Helper()
	info, err := server.Client().Info(t.Context(), "all").Result()
	if err != nil {
		t.Fatalf("INFO: %v", err)
	}
	_, rest, _ := strings.Cut(info, "\n"+label)
	n := 0
	_, _ = fmt.Sscanf(rest, "%d", &n) // it stays 0 if there is no number
	return n
}

// Calls returns how often the server has run a command.
func Calls(t testing.TB, server *redistest.Server, command string) int {
	t.Helper()
	return Stat(t, server, "cmdstat_"+command+":calls=")
}

// WaitStat waits until Stat has the wanted value.
func WaitStat(t testing.TB, server *redistest.Server, label string, want int) {
	t.Helper()
	Eventually(t, label+strconv.Itoa(want), func() bool { return Stat(t, server, label) == want })
}
