package guards

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

func TestRefusalsKeepTheirPlaceAmongManyClients(t *testing.T) {
	t.Parallel()
	for name, o := range map[string]harness.Options{
		"one loop": {}, "four loops": {Threads: 4}, "no sharing": {Config: "sharing: false"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startWith(t, o)
			s.fill("hash", "big", limit+1)
			var group errgroup.Group
			refusals := 0
			for id := range 30 {
				wire, want := mixedPipeline(id)
				refusals += strings.Count(wire, "big\r\n")
				c := s.Dial()
				group.Go(func() error { _, err := io.WriteString(c.NetConn, wire); return err })
				group.Go(func() error { return readReplies(c, want) })
			}
			if err := group.Wait(); err != nil {
				t.Fatal(err)
			}
			s.waitHits(float64(refusals), "big_read", "blocked")
			s.wantCalls("keys", 0)
		})
	}
}

// mixedPipeline returns one client's requests, and how each reply starts.
func mixedPipeline(id int) (wire string, want []string) {
	random, count := rand.New(rand.NewPCG(1, uint64(id))), 0
	var commands []string
	add := func(text string, replies ...string) {
		commands, want = append(commands, strings.ReplaceAll(text, "ID", fmt.Sprint(id))), append(want, replies...)
	}
	for i := range 60 {
		switch random.IntN(6) {
		case 0:
			add("HGETALL big", refused+"HGETALL")
		case 1:
			add("KEYS *", refused+"KEYS")
		case 2:
			value := fmt.Sprint(id, "-", i)
			add("HSET h:ID f "+value+" ; HGETALL h:ID ; DEL h:ID", ":1", redistest.Encode("f", value), ":1")
		case 3:
			add("MULTI ; INCR n:ID ; HVALS big ; EXEC", "+OK", queued, refused+"HVALS", aborted)
		default:
			count++
			add("INCR n:ID", fmt.Sprintf(":%d\r\n", count))
		}
	}
	return harness.Pipeline(strings.Join(commands, " ; ")), want
}

func readReplies(c *redistest.Conn, want []string) error {
	for i, prefix := range want {
		got, err := c.TryRead()
		if err != nil {
			return fmt.Errorf("reply %d: %w", i, err)
		}
		if !strings.HasPrefix(got, prefix) {
			return fmt.Errorf("reply %d is %.80q, want %q", i, got, prefix)
		}
	}
	return nil
}

func TestAWriteOnOneLoopIsSeenByTheOthers(t *testing.T) {
	t.Parallel()
	s := startWith(t, harness.Options{Threads: 4, Config: "rules: {big_read: {max_elements: 50}}"})
	var readers []*redistest.Conn
	for range 8 {
		readers = append(readers, s.Dial())
	}
	for round := range 10 {
		key := fmt.Sprint("h", round)
		for _, c := range readers {
			harness.Expect(t, c, "HGETALL "+key, array(0))
		}
		s.expect("HSET "+key+pairs(51), ":51")
		for _, c := range readers {
			harness.Expect(t, c, "HGETALL "+key, refused)
		}
	}
}

func TestGuardsHoldInEveryConnectionState(t *testing.T) {
	s := start(t, "")
	s.fill("hash", "big", limit+1)
	s.admin("SELECT 1")
	s.fill("hash", "other", limit+1)
	for _, state := range []string{
		"HELLO 3", "WATCH k", "CLIENT ID", "WAIT 0 0", "NONSENSE", "READONLY", "RESET", "BLPOP q 0.01",
		"HELLO 3 ; SUBSCRIBE news", "HELLO 3 ; CLIENT TRACKING ON OPTIN ; CLIENT CACHING YES",
		"REPLCONF listening-port 0", "MULTI ; HELLO 2 ; DISCARD",
	} {
		c := s.Dial()
		harness.Ask(t, c, state)
		replies := harness.Ask(t, c, "HGETALL big ; KEYS * ; SELECT 1 ; HGETALL other ; HGETALL big ; ECHO end")
		for i, want := range []string{"BIGKEY HGETALL", "BIGKEY KEYS", "+OK", "BIGKEY HGETALL", "0\r\n", "end"} {
			if !strings.Contains(replies[i], want) {
				t.Errorf("after %s, reply %d is %.120q, want %q", state, i+1, replies[i], want)
			}
		}
	}
	s.wantCalls("keys", 0)
}

// A tunnel follows no replies, and must still look in the right database.
func TestGuardsHoldInATunnelAfterAFailedSelectOrAReset(t *testing.T) {
	s := start(t, "")
	s.fill("hash", "big", limit+1)
	for _, detour := range []string{"SELECT 99", "SELECT 1 ; RESET", "MULTI ; SELECT 1 ; DISCARD"} {
		c := s.Dial()
		harness.Ask(t, c, "REPLCONF listening-port 0 ; "+detour)
		if got := c.Do("HGETALL", "big"); !strings.Contains(got[:min(80, len(got))], "BIGKEY") {
			t.Errorf("after %s, HGETALL = %.80q", detour, got)
		}
	}
}

func TestMutedClientsHearNoRefusal(t *testing.T) {
	s := start(t, "")
	s.client.Write(harness.Pipeline("CLIENT REPLY SKIP ; KEYS * ; CLIENT REPLY OFF ; KEYS *"))
	s.expect("CLIENT REPLY ON ; KEYS *", "+OK", refused)
	s.waitHits(3, "keys", "blocked")
	s.wantCalls("keys", 0)
}

func TestHalfClosedClientGetsItsRefusals(t *testing.T) {
	s := start(t, "")
	s.fill("hash", "big", limit+1)
	s.client.Write(harness.Pipeline("HGETALL big ; DEL big ; INCR n"))
	s.client.CloseWrite()
	if err := readReplies(s.client, []string{refused, ":1", ":1"}); err != nil {
		t.Fatal(err)
	}
	s.client.ExpectClosed()
}

func TestARefusalUsesUpClientCaching(t *testing.T) {
	s := start(t, "")
	s.expect("HELLO 3 ; CLIENT TRACKING ON OPTIN ; CLIENT CACHING YES ; KEYS * ; GET k", "%", "+OK", "+OK", refused, "_")
	if tracked := harness.Stat(t, s.server, "tracking_total_keys:"); tracked != 0 {
		t.Errorf("%d keys are tracked, though the GET did not opt in", tracked)
	}
}
