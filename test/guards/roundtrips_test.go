package guards

import (
	"io"
	"strconv"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

const repeats = 1000

// repeat sends commands 1,000 times in one pipeline, with # as the number of each time, and checks the replies.
func repeat(t *testing.T, c *redistest.Conn, commands string, prefixes ...string) {
	t.Helper()
	var pipeline strings.Builder
	for i := range repeats {
		pipeline.WriteString(harness.Pipeline(strings.ReplaceAll(commands, "#", strconv.Itoa(i))))
	}
	go io.WriteString(c.NetConn, pipeline.String()) //nolint:errcheck // a failure shows in the replies
	for i := range repeats {
		if err := readReplies(c, prefixes); err != nil {
			t.Fatalf("%.80s, time %d: %v", commands, i+1, err)
		}
	}
}

// A proxy that waits for each reply makes Redis read each command by itself.
func TestAPipelineTakesFewRoundTrips(t *testing.T) {
	t.Parallel()
	const most = repeats / 5
	script, empty := `EVAL "return 1" 1 other# ; `, array(0)
	for _, mode := range []string{"enforce", "observe"} {
		s := startWith(t, harness.Options{Config: "big: {string_bytes: 10}", Flags: []string{"--mode", mode}})
		s.fill("hash", "big", limit+1)
		mixes := map[string][]string{
			script + "HGETALL h#":                           {":1", empty},
			script + "DEL d#":                               {":1", ":0"},
			"SELECT 0 ; GET k#":                             {"+OK", "$-1"},
			"SELECT 1 ; INCR n# ; SELECT 0 ; HGETALL n#":    {"+OK", ":", "+OK", empty},
			"MULTI ; DEL m# ; HSET m# f v ; EXEC":           {"+OK", queued, queued, array(2)},
			"HSET t# f v ; RENAME t# r# ; HGETALL r#":       {":1", "+OK", array(2)},
			"WATCH w# ; GET w# ; MULTI ; DEL w# ; EXEC":     {"+OK", "$-1", "+OK", queued, array(1)},
			"SET s# 0123456789abc ; DEL s#":                 {"+OK", ":1"},
			"SET s# 0123456789abc ; MULTI ; DEL s# ; EXEC":  {"+OK", "+OK", queued, array(1) + ":1"},
			"SET k v ; WAIT 0 0":                            {"+OK", ":0"},
			"HGETALL big ; GET k#":                          {refused, "$-1"},
			"MULTI ; HGETALL big ; KEYS * ; INCR x# ; EXEC": {"+OK", refused, refused, queued, aborted},
		}
		for commands, replies := range mixes {
			if mode == "observe" && strings.Contains(commands, "big") {
				continue
			}
			for _, c := range []*redistest.Conn{s.Dial(), s.login("app", "~[a-z]* +@all")} {
				before := harness.Stat(t, s.server, "total_reads_processed:")
				repeat(t, c, commands, replies...)
				if reads := harness.Stat(t, s.server, "total_reads_processed:") - before; reads > most {
					t.Errorf("%s mode, %s: Redis was written to %d times", mode, commands, reads)
				}
			}
		}
	}
}

func TestPushesAndBlockingPopsTakeFewRoundTripsOnACluster(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t, 2, 0).Primaries
	c := harness.Start(t, harness.Options{Upstream: nodes[0].Addr}).Dial()
	reads := func() int {
		return harness.Stat(t, nodes[0], "total_reads_processed:") + harness.Stat(t, nodes[1], "total_reads_processed:")
	}
	for commands, replies := range map[string][]string{
		"RPUSH q v ; BLPOP q 1":               {":1", array(2)},
		"RPUSH q# v ; BLPOP q# 1":             {":1", array(2)},
		"MULTI ; DEL m# ; HSET m# f v ; EXEC": {"+OK", queued, queued, array(2)},
	} {
		before := reads()
		repeat(t, c, commands, replies...)
		if n := reads() - before; n > repeats/3 {
			t.Errorf("%s: the nodes were written to %d times", commands, n)
		}
	}
}

func TestPipelinedSelectsAreJudgedInTheirOwnDatabase(t *testing.T) {
	s := start(t, "")
	s.admin("SELECT 2")
	s.fill("hash", "h", limit+1)
	repeat(t, s.client, "SELECT 1 ; HGETALL h ; SELECT 2 ; HGETALL h", "+OK", array(0), "+OK", refused)
	s.expect("SELECT 1 ; SELECT 2 ; SELECT 1 ; SELECT 2 ; SELECT 99 ; HGETALL h ; SELECT 1 ; SET k one", "+OK", "+OK", "+OK", "+OK", "-ERR", refused, "+OK", "+OK")
	s.hit(harness.Fields{"action": "blocked", "key": "h", "db": 2})

	// The link that it has used goes back to the clients of the database that it is in.
	s.WaitMetric(0, "respguard_links", `kind="dedicated"`)
	s.expect("GET k", "$3\r\none")
	harness.Expect(t, s.Dial(), "WATCH k ; GET k", "+OK", "$-1")
}
