package guards

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/respguard/respguard/test/harness"
)

func TestExemptions(t *testing.T) {
	s := start(t, `
rules:
  big_read: {max_elements: 10}
exemptions:
  - {rule: big_read, key: "config:*", reason: read once}
  - {rule: big_read, key: "raised:*", max_elements: 20, reason: known size}
  - {rule: big_read, command: hkeys, reason: names only}
  - {rule: big_read, user: batch, reason: nightly}
  - {rule: big_read, client_name: "export-*", reason: nightly}
  - {rule: big_read, db: 5, reason: scratch}
  - {rule: big_read, key: near, cidr: 127.0.0.0/8, reason: this host}
  - {rule: big_read, key: far, cidr: 192.0.2.0/24, reason: another network}
  - {rule: big_read, key: lapsed, until: 2020-01-01, reason: over}
  - {rule: big_read, key: current, until: 2999-01-01, reason: for now}
  - {rule: keys, key: "cache:*", reason: cache clear}
`)
	for _, key := range []string{"big", "config:a", "raised:fits", "near", "far", "lapsed", "current"} {
		s.fill("hash", key, 20)
	}
	s.fill("hash", "raised:over", 21)
	passes := array(40)
	s.expectEach([][2]string{
		{"HGETALL big", refused}, {"HGETALL config:a", passes}, {"HGETALL raised:fits", passes}, {"HGETALL raised:over", refused},
		{"HKEYS big", array(20)}, {"HGETALL near", passes}, {"HGETALL far", refused}, {"HGETALL lapsed", refused}, {"HGETALL current", passes},
		{"KEYS cache:users:*", array(0)}, {"KEYS *", refused}, {"KEYS config:*", refused},
	})
	s.wholeAndPiecemeal("MULTI ; HGETALL config:a ; EXEC", "+OK", queued, "*1\r\n"+passes)

	// An exemption follows the client's state from one command to the next.
	s.expect("CLIENT SETNAME export-1 ; HGETALL big ; CLIENT SETNAME web ; HGETALL big", "+OK", passes, "+OK", refused)
	s.expect("HELLO 2 SETNAME export-2 ; HGETALL big ; RESET ; HGETALL big", "*", passes, "+RESET", refused)
	s.expect("MULTI ; CLIENT SETNAME export-3 ; EXEC ; HGETALL big ; RESET", "+OK", queued, "*1", passes, "+RESET")
	harness.Expect(t, s.login("batch", "~* +@all"), "HGETALL big ; AUTH default any ; HGETALL big", passes, "+OK", refused)
	s.expect("AUTH batch wrong ; HGETALL big", "-WRONGPASS", refused)
	s.admin("COPY big big DB 5")
	s.expect("SELECT 5 ; HGETALL big ; SELECT 0 ; HGETALL big", "+OK", passes, "+OK", refused)
}

func TestAnExemptionEndsWithoutAReload(t *testing.T) {
	s := start(t, "{}")
	// On a busy machine the exemption may be over before it is seen in force. Then it is given again, for longer.
	var end time.Time
	lifetime := time.Second
	harness.Eventually(t, "the exemption to be in force", func() bool {
		if time.Now().After(end) {
			lifetime *= 2
			end = time.Now().Add(lifetime).Truncate(time.Second)
			s.Reload(fmt.Sprintf("exemptions: [{rule: keys, until: %s, reason: migration}]", end.Format(time.RFC3339)))
		}
		return s.client.Do("KEYS", "none") == "*0\r\n"
	})
	s.awaitKeys(refused)
	if early := time.Until(end); early > 0 {
		t.Errorf("the exemption ended %v early", early)
	}
}

const (
	keysBlocked = "rules:\n  keys: {action: block}\n"
	keysOff     = "rules:\n  keys: {action: off}\n"
)

func (s *stage) awaitKeys(prefix string) {
	s.t.Helper()
	harness.Eventually(s.t, "KEYS to give "+prefix, func() bool { return strings.HasPrefix(s.client.Do("KEYS", "none"), prefix) })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReloadDropsNoClient(t *testing.T) {
	t.Parallel()
	s := startWith(t, harness.Options{Config: keysBlocked, Threads: 3})
	blocked, subscriber, queuing := s.Dial(), s.Dial(), s.Dial()
	blocked.Send("BLPOP", "q", "0")
	harness.Must(t, subscriber, "SUBSCRIBE news")
	harness.Must(t, queuing, "MULTI ; INCR n")

	s.Reload(keysOff)
	s.awaitKeys(array(0))
	s.WriteConfig(keysBlocked) // with no signal
	s.awaitKeys(refused)
	s.Reload("\ufeffmode: observe\r\nbig:\r\n  string_bytes: 10kb\r\n")
	s.awaitKeys(array(0))
	s.hit(harness.Fields{"action": "would_block", "rule": "keys"})

	harness.Expect(t, queuing, "KEYS none ; RPUSH q job ; PUBLISH news hello ; EXEC", queued, queued, queued, "*4\r\n:1\r\n")
	must(t, readReplies(blocked, []string{array(2)}))
	must(t, readReplies(subscriber, []string{"*3\r\n$7\r\nmessage"}))
}

func TestReloadsUnderLoadKeepRepliesInPlace(t *testing.T) {
	s := start(t, "{}")
	s.fill("hash", "h", 20)
	configs := []string{"rules: {big_read: {action: off}}", "rules: {big_read: {max_elements: 10}, denied: {commands: [FLUSHALL]}}"}
	count := 0
	for round := range 20 {
		s.client.Write(strings.Repeat(harness.Pipeline("HGETALL h ; INCR n ; DEL none"), 100))
		s.Reload(configs[round%2])
		for range 100 {
			if got := s.client.ReadRaw(); !strings.HasPrefix(got, refused) && !strings.HasPrefix(got, array(40)) {
				t.Fatalf("HGETALL = %q", got)
			}
			count++
			must(t, readReplies(s.client, []string{fmt.Sprintf(":%d\r\n", count), ":0\r\n"}))
		}
	}
	harness.Eventually(t, "the last policy", func() bool { return strings.HasPrefix(s.client.Do("HGETALL", "h"), refused) })
}

func TestABrokenFileLeavesThePolicyInForce(t *testing.T) {
	s := start(t, keysOff)
	rejected := harness.Fields{"msg": "config rejected; the old one stays in force"}
	for i, c := range []struct{ file, where, cause string }{
		{keysBlocked + "  big_raed: {action: log}\n", ": line 3", "big_raed"},
		{keysBlocked + "  big_read: {max_bytes: lots}\n", ": line 3", "lots"},
		{"rules:\n  keys: {action: blo", ": line 2", ""},
		{"", "", "empty"},
	} {
		s.Reload(c.file)
		harness.Eventually(t, "the rejection", func() bool {
			lines := s.Logs(rejected)
			if len(lines) <= i {
				return false
			}
			text := lines[len(lines)-1].Text("error")
			return strings.Contains(text, s.ConfigPath+c.where) && strings.Contains(text, c.cause)
		})
		s.expect("KEYS none", array(0))
	}
	s.Reload(keysBlocked)
	s.awaitKeys(refused)
}

func TestAHalfWrittenFileNeverTakesEffect(t *testing.T) {
	s := start(t, "mode: enforce\n"+keysOff)
	file, err := os.Create(s.ConfigPath)
	must(t, err)
	defer file.Close()
	_, err = file.WriteString("mode: enforce\n") // valid by itself, and would block KEYS
	must(t, err)
	s.Signal(syscall.SIGHUP)
	s.WaitStderr("still open for writing")
	s.expect("KEYS none", array(0))

	_, err = file.WriteString(keysOff + "  denied: {commands: [FLUSHALL]}\n")
	must(t, err)
	must(t, file.Close())
	harness.Eventually(t, "the whole file", func() bool { return strings.HasPrefix(s.client.Do("FLUSHALL"), refused) })
	s.waitHits(0, "keys", "blocked")
}

// Kubernetes swaps a ConfigMap by renaming a link to a directory.
func TestConfigMapSwap(t *testing.T) {
	t.Parallel()
	mount := t.TempDir()
	publish := func(version, config string) {
		must(t, os.Mkdir(filepath.Join(mount, version), 0o700))
		must(t, os.WriteFile(filepath.Join(mount, version, "config.yml"), []byte(config), 0o600))
		must(t, os.Symlink(version, filepath.Join(mount, "..data_tmp")))
		must(t, os.Rename(filepath.Join(mount, "..data_tmp"), filepath.Join(mount, "..data")))
	}
	publish("..1", keysBlocked)
	path := filepath.Join(mount, "config.yml")
	must(t, os.Symlink("..data/config.yml", path))
	s := startWith(t, harness.Options{Flags: []string{"--config", path}})
	s.expect("KEYS none", refused)

	publish("..2", keysOff)
	must(t, os.RemoveAll(filepath.Join(mount, "..1")))
	s.awaitKeys(array(0))
	publish("..3", keysBlocked)
	s.awaitKeys(refused)
}

func TestASettingThatNeedsARestartSaysSo(t *testing.T) {
	s := start(t, keysBlocked)
	s.Reload("sharing: false\n" + keysOff)
	s.WaitLog(harness.Fields{"msg": "settings need a restart; their old values stay in force", "settings": "[sharing]"})
	s.awaitKeys(array(0))
}

func TestAFlagBeatsAVariableBeatsTheFile(t *testing.T) {
	t.Parallel()
	o := harness.Options{Config: "mode: enforce", Env: []string{"RESPGUARD_MODE=observe"}}
	startWith(t, o).expect("KEYS *", array(0))
	o.Flags = []string{"--mode", "enforce"}
	startWith(t, o).expect("KEYS *", refused)
}

func TestExplainAgreesWithTheProxyAndRunsNothing(t *testing.T) {
	s := start(t, "")
	s.fill("hash", "cart:1", limit+1)
	refusal := strings.TrimSpace(s.client.Do("HGETALL", "cart:1")[1:])
	for command, want := range map[string]string{"HGETALL cart:1": refusal, "DEL cart:1": "UNLINK"} {
		if result := harness.Run(t, "check", "--upstream", s.server.Addr, "--explain", command); !strings.Contains(result.Stdout, want) {
			t.Errorf("explaining %s does not mention %q: %+v", command, want, result)
		}
	}
	s.wantCalls("hgetall", 0)
	s.expect("EXISTS cart:1", ":1")
}
