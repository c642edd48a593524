package resp_test

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/test/redistest"
)

func expectKind(t *testing.T, conn *redistest.Conn, command string, want resp.ErrorKind) {
	t.Helper()
	raw := conn.Do(strings.Fields(command)...)
	reply, _ := resp.ParseValue([]byte(raw))
	if got := reply.ErrorKind(); got != want {
		t.Errorf("%s: %q is of kind %d, want %d", command, raw, got, want)
	}
	if got := resp.KindOfError(raw); reply.IsError() && got != want {
		t.Errorf("%s: as it is on the wire, %q is of kind %d, want %d", command, raw, got, want)
	}
}

func TestKindsOfARealServersErrors(t *testing.T) {
	server := redistest.Start(t, "--rename-command", "HLEN", "")
	conn := redistest.Dial(t, server.Addr)
	for _, step := range []struct {
		command string
		want    resp.ErrorKind
	}{
		{"SET text 1", resp.NoError},
		{"LLEN text", resp.OtherError},
		{"NOPE", resp.UnknownCommand},
		{"HLEN key", resp.UnknownCommand},
		{"CLIENT NOPE", resp.UnknownCommand},
		{"CLUSTER SLOTS", resp.UnknownCommand},
		{"GET", resp.WrongArity},
		{"ZRANGE key - + BYLEX WITHSCORES", resp.OtherError},
		{"EVAL return(redis.call('multi')) 0", resp.OtherError},
		{"MULTI", resp.NoError},
		{"WATCH key", resp.OtherError},
		{"DISCARD", resp.NoError},
		{"AUTH needless", resp.NotLoggedIn},
		{"AUTH nobody wrong", resp.NotLoggedIn},
		{"ACL SETUSER app on >secret ~app:* resetchannels +get +publish", resp.NoError},
		{"CONFIG SET requirepass other", resp.NoError},
		{"AUTH app secret", resp.NoError},
		{"TYPE app:1", resp.CommandDenied},
		{"MEMORY USAGE app:1", resp.CommandDenied},
		{"GET command", resp.KeyDenied},
		{"PUBLISH news 1", resp.KeyDenied},
	} {
		expectKind(t, conn, step.command, step.want)
	}
	expectKind(t, redistest.Dial(t, server.Addr), "GET key", resp.NotLoggedIn)
}

func TestKindsOfAServerThatCannotServeNow(t *testing.T) {
	server := redistest.Start(t, "--lua-time-limit", "1")
	script, conn := redistest.Dial(t, server.Addr), redistest.Dial(t, server.Addr)
	script.Send("EVAL", "while true do end", "0")
	redistest.Eventually(t, "the script blocks the server", func() bool { return conn.Do("GET", "key")[0] == '-' })
	expectKind(t, conn, "GET key", resp.Busy)
	expectKind(t, conn, "SCRIPT KILL", resp.NoError)
	script.ReadRaw()

	expectKind(t, conn, "CONFIG SET maxclients 1", resp.NoError)
	if raw := redistest.Dial(t, server.Addr).ReadRaw(); resp.KindOfError(raw) != resp.ServerFull {
		t.Errorf("%q is not taken for a full server", raw)
	}
}

func TestKindsOfOtherWordings(t *testing.T) {
	for text, want := range map[string]resp.ErrorKind{
		"LOADING Redis is loading the dataset in memory":                          resp.Loading,
		"TRYAGAIN Multiple keys request during rehashing of slot":                 resp.TryAgain,
		"DENIED Redis is running in protected mode":                               resp.ProtectedMode,
		"BUSYKEY Target key name already exists.":                                 resp.OtherError,
		"ERR Command 'hlen' not found":                                            resp.UnknownCommand,
		"ERR unsupported command 'MEMORY'":                                        resp.UnknownCommand,
		"ERR command 'MEMORY' is not allowed":                                     resp.UnknownCommand,
		"ERR MEMORY USAGE is not supported":                                       resp.UnknownCommand,
		"ERR unknown or disabled command 'MEMORY'":                                resp.UnknownCommand,
		"ERR SELECT is not allowed in cluster mode":                               resp.OtherError,
		"ERR DEBUG command not allowed. If the enable-debug-command option":       resp.OtherError,
		"NOPERM User a has no permissions to access the 'permissions to run' key": resp.KeyDenied,
	} {
		if got := resp.KindOfError(text); got != want {
			t.Errorf("%q is of kind %d, want %d", text, got, want)
		}
	}
}

func TestKindOfGoRedisErrors(t *testing.T) {
	client := redistest.Start(t).Client()
	unknown := fmt.Errorf("wrapped: %w", client.Do(t.Context(), "NOPE").Err())
	if !resp.IsReply(unknown) || resp.KindOf(unknown) != resp.UnknownCommand {
		t.Errorf("%v is not taken for an unknown command", unknown)
	}
	if resp.IsReply(io.EOF) || resp.KindOf(io.EOF) != resp.OtherError || resp.KindOf(nil) != resp.NoError {
		t.Error("no reply is taken for an error reply")
	}
}
