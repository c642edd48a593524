package command_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

func TestLookupFindsEveryRowInAnyCase(t *testing.T) {
	for id, spec := range command.All() {
		if spec.ID != id || id >= command.MaxID {
			t.Fatalf("%s has ID %d at %d", spec.Name, spec.ID, id)
		}
		if spec.Role == command.RoleNulName {
			continue
		}
		mixed := []byte(spec.Name)
		for i := 0; i < len(mixed); i += 2 {
			mixed[i] = bytes.ToLower(mixed[i : i+1])[0]
		}
		for _, name := range []string{spec.Name, strings.ToLower(spec.Name), string(mixed)} {
			if got := command.Lookup(words(name)); got != spec {
				t.Errorf("%q is found as %s", name, got.Name)
			}
		}
	}
}

func TestLookupTakesNoOtherNameForARow(t *testing.T) {
	for _, spec := range command.All()[2:] {
		args := words(spec.Name)
		name := args[len(args)-1]
		for i, original := range name {
			for c := range 256 {
				name[i] = byte(c)
				got := command.Lookup(args)
				switch {
				case c == 0 && got.Role != command.RoleNulName:
					t.Fatalf("%q has role %v", args, got.Role)
				case got.ID > 1 && !strings.EqualFold(got.Name, string(bytes.Join(args, []byte(" ")))):
					t.Fatalf("%q is found as %s", args, got.Name)
				}
			}
			name[i] = original
		}
	}
}

func TestRoles(t *testing.T) {
	for line, want := range map[string]command.Role{
		"GET k": command.RolePlain, "client": command.RolePlain, "CLIENT nope": command.RoleUnknown, "nope": command.RoleUnknown,
		"": command.RoleUnknown, `""`: command.RoleUnknown, "SETNAME x": command.RoleUnknown, "KEYS\x00x *": command.RoleNulName,
		"CLIENT ID\x00x": command.RoleNulName, "GET \x00": command.RolePlain, "host: x": command.RoleHTTP,
		"config set a b": command.RoleExclusive, "json.get k": command.RolePlain,
	} {
		if got := command.Lookup(words(line)).Role; got != want {
			t.Errorf("%q has role %v, want %v", line, got, want)
		}
	}
}

func TestBlocks(t *testing.T) {
	for line, want := range map[string]bool{
		"BLPOP k 0": true, "LPOP k": false, "XREAD STREAMS block 0": false, "XREAD bLoCk 0 STREAMS k 0": true,
		"XREAD BLOCK\x00x 0 STREAMS k 0": true, "XREADGROUP GROUP block block STREAMS k >": false,
		"XREADGROUP GROUP streams streams BLOCK 5 STREAMS k >": true,
	} {
		if args := words(line); command.Lookup(args).Blocks(args) != want {
			t.Errorf("%q: Blocks is not %v", line, want)
		}
	}
}

func TestLocalOnlySetting(t *testing.T) {
	for line, want := range map[string]string{
		"DEBUG SLEEP 0": "enable-debug-command", "MODULE LOAD x": "enable-module-command", "MODULE LIST": "",
		"CONFIG SET hz 10 Dir /x": "enable-protected-configs", "CONFIG SET hz dir": "", "CONFIG GET dir": "",
	} {
		if args := words(line); command.Lookup(args).LocalOnlySetting(args) != want {
			t.Errorf("%q: the setting is not %q", line, want)
		}
	}
}

func TestNamed(t *testing.T) {
	for name, want := range map[string]int{"get": 1, "config|set": 1, " Config  Set ": 1, "CONFIG": 6, "get k": 0, "nope": 0, "": 0, "unknown": 0} {
		if got := len(command.Named(name)); got != want {
			t.Errorf("%q stands for %d rows, want %d", name, got, want)
		}
	}
}

func TestModuleKeys(t *testing.T) {
	for line, want := range map[string][]string{
		"JSON.MGET a b $": {"a", "b"}, "JSON.MSET a $ 1 b $ 2": {"a", "b"}, "TS.MADD a 1 1 b 2 2": {"a", "b"},
		"CMS.MERGE d 2 a b WEIGHTS 1 1": {"d", "a", "b"}, "FT.SEARCH index *": nil, "JSON.DEBUG MEMORY a": {"a"},
	} {
		if got := keysOf(words(line)); !slices.Equal(got, want) {
			t.Errorf("%q has keys %q, want %q", line, got, want)
		}
	}
}

// Every index that the table hands out must lie within the arguments, whatever they are.
func TestAnyArgumentsAreSafe(t *testing.T) {
	vocabulary := words(`"" 0 1 2 3 -1 9223372036854775807 -9223372036854775808 k - + = COUNT LIMIT STREAMS STORE BY GET KEYS
		FIELDS NX GROUP BLOCK BYSCORE REV WEIGHTS LEFT MIN IDLE MAXLEN DB AUTH2 FULL SAMPLES MATCH`)
	random := rand.New(rand.NewPCG(1, 2))
	var demand command.Demand
	for _, spec := range command.All() {
		for range 400 {
			args := words(spec.Name)
			for range random.IntN(10) {
				args = append(args, vocabulary[random.IntN(len(vocabulary))])
			}
			keys := spec.AppendKeys(nil, args)
			if first := spec.FirstKey(args); first != append(keys, 0)[0] {
				t.Fatalf("%q: first key %d of %v", args, first, keys)
			}
			indexes := keys
			for _, c := range spec.AppendChanges(nil, args) {
				indexes = append(indexes, c.Key, c.From, c.Last)
				if c.Member != 0 && c.Count > 0 {
					indexes = append(indexes, c.Member+int(c.Count-1)*c.Width)
				}
			}
			for _, p := range spec.AppendPayloads(nil, args, len(args)) {
				indexes = append(indexes, p.Key, p.First, p.Last)
			}
			if spec.Demand(&demand, args) {
				indexes = append(indexes, demand.First, demand.CountAt, demand.Pattern)
				if demand.Cap < 0 || demand.Offset < 0 || (demand.First != 0 && (demand.Last < demand.First || demand.Last >= len(args))) {
					t.Fatalf("%q: demand %+v", args, demand)
				}
			}
			if slices.ContainsFunc(indexes, func(i int) bool { return i < 0 || i >= len(args) }) {
				t.Fatalf("%q: indexes %v", args, indexes)
			}
			spec.NonBlocking(args, resp.Value{Type: '*', Items: make([]resp.Value, 2)})
		}
	}
}

func BenchmarkLookup(b *testing.B) {
	for _, line := range []string{"GET k", "hgetall k", "ZREVRANGEBYSCORE k 1 0", "CLIENT SETNAME x", "nope"} {
		args := words(line)
		b.Run(string(args[0]), func(b *testing.B) {
			for b.Loop() {
				command.Lookup(args).FirstKey(args)
			}
		})
	}
}
