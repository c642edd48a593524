package topology

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/respguard/respguard/test/redistest"
)

func split(text string) [][]byte { return bytes.Fields([]byte(text)) }

func TestSlotMatchesRedis(t *testing.T) {
	t.Parallel()
	client := redistest.Start(t, "--cluster-enabled", "yes").Client()
	rapid.Check(t, func(t *rapid.T) {
		key := rapid.SliceOfN(rapid.OneOf(rapid.Byte(), rapid.Byte(), rapid.SampledFrom([]byte("{}"))), 0, 70).Draw(t, "key")
		if want := client.ClusterKeySlot(t.Context(), string(key)).Val(); Slot(key) != int(want) {
			t.Fatalf("got %d, want %d", Slot(key), want)
		}
	})
}

func TestCommandsMatchRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	commands, err := LoadCommands(t.Context(), server.Client())
	if err != nil {
		t.Fatal(err)
	}
	requests := []string{"GET a", "mset a 1 b 2", "BLPOP a b 0", "BITOP AND a b c", "RENAME a b", "OBJECT ENCODING a", "PING a"}
	if server.AtLeast(7, 0) { // key specifications
		requests = append(requests, "ZUNIONSTORE a 2 b c WEIGHTS 1 2", "EVAL s 2 a b c", "EVAL s 0 a",
			"XREAD COUNT 1 streams a b 0 0", "GEORADIUS a 1 1 1 m STORE b", "LMPOP 2 a b LEFT")
	}
	for _, request := range requests {
		args, getKeys := split(request), []any{"COMMAND", "GETKEYS"}
		for _, arg := range args {
			getKeys = append(getKeys, arg)
		}
		var got []string
		for _, at := range commands.AppendKeys(nil, args) {
			got = append(got, string(args[at]))
		}
		if want, _ := server.Client().Do(t.Context(), getKeys...).StringSlice(); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s: got %v, want %v", request, got, want)
		}
	}
	for request, want := range map[string]Access{"GET a": AccessRead, "SET a 1": AccessWrite, "SHUTDOWN": AccessOther, "BLPOP a 0": AccessOther, "NOPE": AccessOther} {
		if got := commands.Access(split(request)); got != want {
			t.Errorf("%s: access %d, want %d", request, got, want)
		}
	}

	word := rapid.SampledFrom(split("0 1 2 -1 9223372036854775807 STREAMS STORE KEYS ENCODING x"))
	rapid.Check(t, func(t *rapid.T) {
		args := slices.Concat(split(rapid.SampledFrom(requests).Draw(t, "request"))[:1], rapid.SliceOfN(word, 0, 8).Draw(t, "arguments"))
		for _, at := range commands.AppendKeys(nil, args) {
			if at < 1 || at >= len(args) {
				t.Fatalf("a key at %d", at)
			}
		}
	})
}

func BenchmarkSlot(b *testing.B) {
	for _, key := range []string{"k:1", "key:000000123456", "{user:1000}:followers", string(make([]byte, 200))} {
		b.Run(fmt.Sprint(len(key)), func(b *testing.B) {
			for bytes := []byte(key); b.Loop(); {
				Slot(bytes)
			}
		})
	}
}
