package guards

import (
	"fmt"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

func TestUnlinkNeedsBothPermissions(t *testing.T) {
	s := start(t, "")
	for i, c := range []struct {
		permissions, reply string
		unlinks            int
	}{
		{"~* +del", ":1", 0},
		{"~* +@all -unlink", ":1", 0},
		{"~* +@all -del", "-NOPERM", 0},
		{"~* +@all -@slow", "-NOPERM", 0},
		{"~other +@all", "-NOPERM", 0},
		{"~big +@all", ":1", 1},
		{"~* +@all -multi", ":1", 1},
		{"~* +del +unlink", ":1", 1}, // may not probe, and in doubt it is UNLINK
	} {
		t.Log(c.permissions)
		s.fill("hash", "big", limit+1)
		s.admin("CONFIG SET slowlog-log-slower-than 0 ; SLOWLOG RESET")
		harness.Expect(t, s.login(fmt.Sprint("u", i), c.permissions), "DEL big", c.reply)
		if got := s.ran("UNLINK", "big"); got != c.unlinks {
			t.Errorf("Redis ran UNLINK big %d times, want %d", got, c.unlinks)
		}
		if c.reply != ":1" {
			harness.Expect(t, s.direct, "EXISTS big", ":1")
		}
	}

	s.fill("hash", "big", limit+1)
	harness.Expect(t, s.login("queues", "~* +@all -unlink"), "MULTI ; DEL big ; EXEC", "+OK", queued, "*1\r\n:1\r\n")
}

// ran counts a command on one key in the slow log.
func (s *stage) ran(command, key string) (n int) {
	entries, err := s.server.Client().SlowLogGet(s.t.Context(), 128).Result()
	if err != nil {
		s.t.Fatal(err)
	}
	for _, entry := range entries {
		if len(entry.Args) == 2 && entry.Args[0] == command && entry.Args[1] == key {
			n++
		}
	}
	return n
}

func TestAWithdrawnPermissionStopsTheRewriteAtOnce(t *testing.T) {
	s := start(t, "")
	c := s.login("u", "~* +@all")
	s.fill("hash", "a", limit+1)
	s.fill("hash", "b", limit+1)
	harness.Expect(t, c, "DEL a", ":1")
	s.admin("ACL SETUSER u -del")
	harness.Expect(t, c, "DEL b ; EXISTS b", "-NOPERM", ":1")
}

// A refusal would tell a client that Redis turns away that the key exists, and is big.
func TestRedissOwnDenialComesBeforeARefusal(t *testing.T) {
	s := start(t, "rules: {big_value: {action: block, max_bytes: 100}, denied: {commands: [FLUSHALL]}}")
	s.fill("hash", "big", limit+1)
	oversized := fmt.Sprintf("SET big %0200d", 0)
	for i, c := range []struct{ permissions, commands string }{
		{"~* +@all -hgetall -keys -set -flushall", "HGETALL big ; KEYS * ; " + oversized + " ; FLUSHALL"},
		{"~* +@all -hgetall -keys", "MULTI ; HGETALL big ; KEYS * ; EXEC"},
		{"~mine +@all", "HGETALL big ; SRANDMEMBER big -50000 ; " + oversized},
		{"~* +hlen +memory", "HGETALL big"},
	} {
		user := fmt.Sprint("u", i)
		got := harness.Ask(t, s.login(user, c.permissions), c.commands)
		want := harness.Ask(t, s.direct, "AUTH "+user+" password ; "+c.commands+" ; AUTH default any")
		for j := range got {
			if got[j] != want[j+1] {
				t.Errorf("with %s, reply %d is %q; Redis gives %q", c.permissions, j+1, got[j], want[j+1])
			}
		}
	}
	harness.Expect(t, s.login("getter", "~* +get"), "KEYS *", s.keysDenial())
}

// keysDenial is the reply to KEYS for a user who may run neither it nor MULTI.
// Without ACL DRYRUN, only running it would tell.
func (s *stage) keysDenial() string {
	if s.server.AtLeast(7, 0) {
		return "-NOPERM"
	}
	return refused
}

func TestRestrictedUsersAreGuardedAsFarAsTheyMayProbe(t *testing.T) {
	s := start(t, "")
	s.fill("hash", "big", limit+1)
	harness.Expect(t, s.login("reader", "~* +@read"), "HGETALL big ; KEYS *", refused, refused)
	harness.Expect(t, s.login("lengths", "~big +hgetall +hlen"), "HGETALL big", refused)

	blind := s.login("blind", "~* +hgetall")
	s.admin("ACL LOG RESET")
	for range 50 {
		harness.Expect(t, blind, "HGETALL none", array(0))
	}
	if denied := harness.Stat(t, s.server, "errorstat_NOPERM:count="); denied > 20 {
		t.Errorf("Redis had to deny %d commands", denied)
	}
	harness.Expect(t, blind, "HGETALL big", array(2*(limit+1)))
	s.hit(harness.Fields{"action": "observed", "command": "HGETALL", "key": "big", "user": "blind"})
	if failed := s.Metric("respguard_failed_probes_total"); failed == 0 {
		t.Error("no failed probe was counted")
	}
}

func TestNoRefusalBeforeLogin(t *testing.T) {
	t.Parallel()
	s := startWith(t, harness.Options{Config: "rules: {denied: {commands: [FLUSHALL]}}"}, "--requirepass", "secret")
	s.admin("AUTH secret")
	s.fill("hash", "big", limit+1)
	const commands = "HGETALL big ; KEYS * ; HRANDFIELD big -50000 ; FLUSHALL"
	s.expect(commands+" ; DEL big", "-NOAUTH", "-NOAUTH", "-NOAUTH", "-NOAUTH", "-NOAUTH")
	s.expect("AUTH secret ; "+commands, "+OK", refused, refused, refused, refused)
}

func TestARepeatedRefusalCostsRedisOneCommand(t *testing.T) {
	s := start(t, "")
	s.fill("hash", "big", limit+1)
	s.fill("stream", "events", 2*limit)
	const retries = 200
	for user, c := range map[string]*redistest.Conn{
		"default":  s.client,
		"prefixed": s.login("prefixed", "~b* ~e* +@all"),
		"no MULTI": s.login("plain", "~* +@all -multi"),
	} {
		for _, read := range []string{"HGETALL big", "XRANGE events 5 19000", "KEYS *"} {
			harness.Expect(t, c, read, refused)
			commands, probes := harness.Stat(t, s.server, "total_commands_processed:"), s.Metric("respguard_probes_total")
			for range retries {
				harness.Expect(t, c, read, refused)
			}
			commands = harness.Stat(t, s.server, "total_commands_processed:") - commands
			counted := int(s.Metric("respguard_probes_total") - probes)
			if commands > retries*5/4 || counted < commands-retries/10 {
				t.Errorf("%s, %s: %d retries cost Redis %d commands, of which %d were counted", user, read, retries, commands, counted)
			}
		}
	}
	if denied := harness.Stat(t, s.server, "errorstat_NOPERM:count="); denied > 2 {
		t.Errorf("Redis had to deny %d commands", denied)
	}
}

func TestDeleteIsMadeLazyWhenNoNewLinkCanBeHad(t *testing.T) {
	t.Parallel()
	for i, lockOut := range []string{"ACL SETUSER u resetpass >other", "CONFIG SET maxclients 1"} {
		for _, permissions := range []string{"~* +@all", "~big +@all", "~* +@all -unlink"} {
			t.Run(fmt.Sprint(i, permissions), func(t *testing.T) {
				s := start(t, "")
				s.fill("hash", "big", limit+1)
				c := s.login("u", permissions)
				harness.Must(t, c, "EXISTS big")
				s.admin("CONFIG SET slowlog-log-slower-than 0")
				s.calls("del") // connects before the server is full
				s.admin(lockOut)
				harness.Expect(t, c, "DEL big", ":1")
				if got, want := s.ran("UNLINK", "big") == 1, !strings.Contains(permissions, "-unlink"); got != want {
					t.Errorf("sent as UNLINK: %t", got)
				}
			})
		}
	}
}
