// Package offline_test runs scan, rdb and purge as a user does.
package offline_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

type findings struct {
	Complete bool
	Examined struct{ Keys int }
	Keys     []struct {
		Key, Type       string
		DB              int
		Elements, Bytes int64
		TTL             int64 `json:"ttl_ms"`
	}
	Avalanches []struct {
		Keys    int
		Pattern string
	}
}

func parse(t *testing.T, text string) (f findings) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &f); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return f
}

func (f findings) summary() string {
	var lines []string
	for _, k := range f.Keys {
		if k.Type == "string" {
			k.Elements = k.Bytes
		}
		lines = append(lines, fmt.Sprintf("%d %s %s %d %v", k.DB, k.Key, k.Type, k.Elements, k.TTL > 0))
	}
	return strings.Join(lines, "\n")
}

// run expects an exit code, and each phrase somewhere in the output.
func run(t *testing.T, stdin io.Reader, code int, args []string, phrases ...string) (stdout string) {
	t.Helper()
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(t.Context(), harness.Binary(t), args...)
	cmd.Env = append(os.Environ(), harness.NoSleepAtExit)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, &out, &errOut
	err := cmd.Run()
	all := out.String() + errOut.String()
	if cmd.ProcessState.ExitCode() != code || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(all, p) }) {
		t.Fatalf("%q: %v, want exit code %d and %q in\n%s", args, err, code, phrases, all)
	}
	return out.String()
}

func words(args ...string) []string { return args }

func script(t *testing.T, server *redistest.Server, lua string) any {
	t.Helper()
	reply, err := server.Client().Eval(t.Context(), lua, nil).Result()
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func save(t *testing.T, server *redistest.Server) (path string) {
	t.Helper()
	if err := server.Client().Save(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(server.Dir, server.Client().ConfigGet(t.Context(), "dbfilename").Val()["dbfilename"])
}

const (
	bigKeys = `2 cart:1 hash 10001 false
0 \x1b[2J\xff\x0a,"= string 30000 true
0 007 string 10241 false`
	allKeys = 1505
)

func populate(t *testing.T, server *redistest.Server) {
	script(t, server, `
		redis.call('SET', '\27[2J\255\n,"=', string.rep('x', 30000), 'EX', 9000)
		redis.call('SET', '007', string.rep('x', 10241)); redis.call('SET', '7', string.rep('x', 10240))
		redis.call('SET', 'cart:1', 'small, and in another database')
		for i = 1, 1500 do redis.call('SET', 'session:' .. i, i, 'PXAT', 4000000000500) end
		redis.call('SELECT', 2)
		for i = 1, 10001 do redis.call('HSET', 'cart:1', i, i) end
		return 1`)
}

func TestScanAndRDBFeedPurge(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"scan", "rdb"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			server := redistest.Start(t)
			populate(t, server)
			find := words("scan", server.Addr)
			if source == "rdb" {
				find = words("rdb", save(t, server))
			}
			with := func(flags ...string) []string { return slices.Concat(find, flags) }

			asJSON := run(t, nil, 3, with("--format", "json", "--fail-on-big"), "found 3 big keys")
			f := parse(t, asJSON)
			if f.summary() != bigKeys || !f.Complete || f.Examined.Keys != allKeys || fmt.Sprint(f.Avalanches) != "[{1500 session:*}]" {
				t.Fatalf("got %s", asJSON)
			}
			if table := run(t, nil, 0, find, "10,001", "session:*", "no TTL: 2", "expire together"); strings.Contains(table, "\x1b") {
				t.Errorf("a key's name reached the terminal raw:\n%q", table)
			}
			if top := parse(t, run(t, nil, 0, with("--format", "json", "--top", "1"))); len(top.Keys) != 1 || top.Keys[0].Key != "cart:1" {
				t.Errorf("the top key is %+v", top.Keys)
			}
			config := writeFile(t, "big: {string_bytes: 1MiB, elements: 5}\n")
			run(t, nil, 3, with("--config", config, "--fail-on-big"), "found 1 big key")
			run(t, nil, 0, with("--config", config, "--elements", "10001", "--fail-on-big"))

			for _, file := range []string{asJSON, run(t, nil, 0, with("--format", "csv"))} {
				populate(t, server)
				run(t, strings.NewReader(file), 0, words("purge", server.Addr, "--from", "-", "--yes"), "Removed 3 of 3 keys")
				left := parse(t, run(t, nil, 0, words("scan", server.Addr, "--rate", "0", "--format", "json", "--fail-on-big")))
				if left.Examined.Keys != allKeys-3 {
					t.Errorf("%d keys are left", left.Examined.Keys)
				}
			}
		})
	}
}

func TestTheProxysReportFeedsPurge(t *testing.T) {
	t.Parallel()
	server, proxy := harness.Front(t, harness.Options{})
	const fill = `redis.call('SET', 'small', 1) for i = 1, 10001 do redis.call('HSET', 'cart\255', i, i) end return 1`
	script(t, server, fill)
	client := proxy.Dial()
	client.Do("HGETALL", "cart\xff")
	client.Do("KEYS", "small") // a hit, but on a pattern
	for _, format := range []string{"json", "csv"} {
		var file string
		harness.Eventually(t, "both hits are reported", func() bool {
			file = run(t, nil, 0, words("report", "http://"+proxy.Admin, "--format", format))
			return strings.Contains(file, "HGETALL") && strings.Contains(file, "small")
		})
		script(t, server, fill)
		run(t, strings.NewReader(file), 0, words("purge", server.Addr, "--from", "-", "--yes"), `Removed cart\xff`, "1 of 1 key")
	}
}

func TestPurgeActsOnlyWhenConfirmed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	script(t, server, `redis.call('SET', 'a\255', 1) redis.call('SELECT', 1) return redis.call('SET', 'a\255', 1)`)
	purge := words("purge", server.Addr, `a\xff`, "missing")
	for _, answer := range []string{"", "\n", "n\n", "yolk\n"} {
		run(t, strings.NewReader(answer), 1, purge, `a\xff`, "missing (db 0) does not exist", "nothing was removed")
	}
	run(t, nil, 0, append(purge, "--dry-run", "--yes"), `a\xff`)
	run(t, nil, 0, words("purge", server.Addr, "--from", writeFile(t, "key,db\na\\xff,0\n"), "--db", "1", "--yes"), "nothing to remove")
	run(t, strings.NewReader("y\r\n"), 0, purge, "Removed 1 of 1 key")
	run(t, nil, 0, purge, "nothing to remove")
	run(t, nil, 0, append(purge, "--db", "1", "--yes"), "Removed 1 of 1 key")
}

func TestInterruptedPurgeIsFinishedByTheNext(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	script(t, server, `for i = 1, 5000 do redis.call('RPUSH', 'queue', i) end return 1`)
	p := harness.Spawn(t, "purge", server.Addr, "queue", "--gradual", "--rate", "10", "--yes")
	harness.Eventually(t, "the key is renamed", func() bool { return server.Client().Exists(t.Context(), "queue").Val() == 0 })
	p.Signal(os.Interrupt)
	if code := p.Wait(); code != 130 {
		t.Fatalf("exit code %d: %s", code, p.Stderr())
	}
	script(t, server, `return redis.call('RPUSH', 'queue', 'new')`)
	run(t, nil, 0, words("purge", server.Addr, "--yes"), "1 tombstone")
	if left := fmt.Sprint(script(t, server, `return {redis.call('KEYS', '*'), redis.call('LRANGE', 'queue', 0, -1)}`)); left != "[[queue] [new]]" {
		t.Errorf("what is left is %s", left)
	}
}

func TestInterruptedScanPrintsWhatItFound(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	script(t, server, `for i = 1, 2000 do redis.call('SET', i, 'long') end return 1`)
	p := harness.Spawn(t, "scan", server.Addr, "--rate", "50", "--string-bytes", "1", "--format", "json")
	harness.Eventually(t, "some keys are measured", func() bool {
		return strings.Contains(server.Client().Info(t.Context(), "commandstats").Val(), "cmdstat_strlen:calls=2")
	})
	server.Freeze() // even a silent server must not hold up the report
	defer server.Thaw()
	p.Signal(os.Interrupt)
	code := p.Wait()
	if f := parse(t, p.Stdout()); code != 130 || f.Complete || len(f.Keys) >= 2000 {
		t.Errorf("exit code %d: %s", code, p.Stdout())
	}
}

func TestDamagedSnapshots(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	populate(t, server)
	path := save(t, server)
	file, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	stdin := words("rdb", "-", "--format", "json")
	if f := parse(t, run(t, bytes.NewReader(file), 0, stdin, "checksum verified")); f.summary() != bigKeys {
		t.Errorf("got %s", f.summary())
	}
	run(t, nil, 0, words("rdb", path, path), "6 big keys")

	cut := len(file) - 1000
	if f := parse(t, run(t, bytes.NewReader(file[:cut]), 1, stdin, fmt.Sprint("offset ", cut), "cut short")); f.Complete || len(f.Keys) != 2 {
		t.Errorf("from a cut file: %+v", f)
	}
	file[len(file)-1] ^= 1
	run(t, bytes.NewReader(file), 1, append(stdin, "--fail-on-big"), "wrong checksum")
	run(t, strings.NewReader("REDIS0099"), 1, stdin, "offset 5", "newer")
	run(t, nil, 1, words("rdb", path+".missing"), "no such file")
	run(t, nil, 1, words("rdb", server.Dir), "is a directory")
}

func TestLoginAndTLS(t *testing.T) {
	pki := redistest.NewPKI(t)
	server := redistest.StartTLS(t, pki, "--requirepass", "s3cret")
	cert, key := pki.Issue("client")
	tls := words("--tls-ca", pki.CA, "--tls-cert", cert, "--tls-key", key)
	for _, variable := range redistest.NewPKI(t).AsSystemRoots() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	run(t, nil, 1, words("scan", "rediss://"+server.Addr), "certificate")
	run(t, nil, 1, slices.Concat(words("scan", server.Addr), tls), "needs a password")
	if out := run(t, nil, 0, slices.Concat(words("scan", "rediss://:s3cret@"+server.Addr), tls), "0 big keys"); strings.Contains(out, "s3cret") {
		t.Errorf("the report shows the password:\n%s", out)
	}
	t.Setenv("RESPGUARD_PASSWORD", "s3cret")
	config := writeFile(t, fmt.Sprintf("upstream_tls: {ca: %q, cert: %q, key: %q}\n", pki.CA, cert, key))
	run(t, nil, 0, words("purge", server.Addr, "key", "--config", config), "does not exist")
}

func TestUsageErrors(t *testing.T) {
	t.Parallel()
	addr := redistest.Start(t).Addr
	run(t, nil, 2, words("scan"))
	run(t, nil, 2, words("scan", "http://"+addr), "unknown scheme")
	run(t, nil, 2, words("scan", addr, "--rate", "-1"), "0 or more")
	run(t, nil, 2, words("rdb", "-", "--format", "xml"), "table, json or csv")
	run(t, nil, 1, words("scan", addr, "--db", "99"), "out of range")
}
