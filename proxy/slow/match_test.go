package slow

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/resp"
)

// These tests cover orders and timings that a real server gives only by chance. test/observe has the rest.

const (
	ms       = time.Millisecond
	maxTime  = 20 * ms
	linkAddr = "10.0.0.1:5000"
)

var epoch = time.Now()

// sentBy makes the seq'th call of the one link, of commands separated by semicolons.
func sentBy(name string, seq uint64, from, to time.Duration, commands string) *call {
	c := &call{link: linkID{addr: linkAddr, clientID: 7}, seq: seq, sent: epoch.Add(from), noted: epoch.Add(to), client: hits.Client{Name: name}}
	for text := range strings.SplitSeq(commands, ";") {
		c.wire = append(c.wire, resp.Command(strings.Fields(text)...)...)
		c.count++
	}
	c.transaction = strings.HasPrefix(commands, "MULTI")
	return c
}

func logged(addr string, duration time.Duration, text string) *entry {
	e := &entry{unixTime: epoch.Unix(), duration: duration, addr: addr}
	var words []any
	for word := range strings.FieldsSeq(text) {
		words = append(words, word)
	}
	e.setArgs(words)
	return e
}

func noAddresses([]int64) map[int64]string { return nil }

func blamed(stalls []stall) string {
	var names []string
	for _, s := range stalls {
		name := "external"
		if s.call != nil {
			name = s.call.client.Name
		}
		names = append(names, fmt.Sprint(name, ":", s.spec.Name, ":", s.duration))
	}
	return strings.Join(names, " ")
}

func TestMatch(t *testing.T) {
	const other = "10.0.0.9:4000"
	for _, c := range []struct {
		name    string
		calls   []*call
		entries []*entry
		want    string
	}{
		{
			"the same bytes, of which the first came back too soon",
			[]*call{sentBy("a", 1, 0, 30*ms, "DEL k"), sentBy("b", 2, 10*ms, 140*ms, "DEL k")},
			[]*entry{logged(linkAddr, 100*ms, "DEL k")}, "b:DEL:100ms",
		},
		{
			"the same bytes, of which the first only waited behind another stall",
			[]*call{sentBy("x", 1, 0, 100*ms, "KEYS *"), sentBy("a", 2, 5*ms, 101*ms, "DEL k"), sentBy("b", 3, 90*ms, 152*ms, "DEL k")},
			[]*entry{logged(linkAddr, 99*ms, "KEYS *"), logged(linkAddr, 50*ms, "DEL k")}, "x:KEYS:99ms b:DEL:50ms",
		},
		{
			"the same bytes, both slow, with the first seen twice",
			[]*call{sentBy("a", 1, 0, 200*ms, "SORT k"), sentBy("a", 1, 0, 200*ms, "SORT k"), sentBy("b", 2, 0, 200*ms, "SORT k")},
			[]*entry{logged(linkAddr, 90*ms, "SORT k"), logged(linkAddr, 80*ms, "SORT k")}, "a:SORT:90ms b:SORT:80ms",
		},
		{
			"the same bytes from elsewhere",
			[]*call{sentBy("a", 1, 0, 200*ms, "KEYS *; DEL k")},
			[]*entry{logged(linkAddr, 30*ms, "KEYS *"), logged(other, 80*ms, "DEL k")}, "a:KEYS:30ms external:DEL:80ms",
		},
		{
			"a script's call as Valkey logs it, which a later request repeats",
			[]*call{sentBy("a", 1, 0, 200*ms, "SORT j; EVALSHA abc 0; SORT k")},
			[]*entry{logged(linkAddr, 30*ms, "SORT j"), logged(linkAddr, 40*ms, "SORT k"), logged(linkAddr, 90*ms, "EVALSHA abc 0")},
			"a:SORT:30ms a:EVALSHA:90ms",
		},
		{
			"a script's calls as Redis logs them",
			nil, []*entry{logged("?:0", 30*ms, "SORT k"), logged("", 30*ms, "SORT k"), logged(other, 90*ms, "FCALL f 0")}, "external:FCALL:90ms",
		},
		{
			"a hidden password, and a command at the limit",
			[]*call{sentBy("a", 1, 0, 200*ms, "GET k; MIGRATE h 1 k 0 9 AUTH secret")},
			[]*entry{logged(linkAddr, maxTime, "GET k"), logged(linkAddr, 50*ms, "MIGRATE h 1 k 0 9 AUTH (redacted)")}, "a:MIGRATE:50ms",
		},
	} {
		if got := blamed(new(matcher).match(c.entries, c.calls, maxTime, noAddresses)); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestTransactionsThatWereSlowAsAWhole(t *testing.T) {
	transaction := func(name string, seq uint64, commands int) *call {
		return sentBy(name, seq, 0, 200*ms, "MULTI;"+strings.Repeat("INCR "+name+";", commands)+"EXEC")
	}
	type buckets = map[time.Duration]int64
	for _, c := range []struct {
		name     string
		entries  []*entry
		counters *execCounters
		want     string
	}{
		{name: "on a quiet server", counters: &execCounters{3, 115 * ms, nil}, want: "long:EXEC:109ms"},
		{name: "among many short ones", counters: &execCounters{9000, time.Second, buckets{ms: 8999, 67 * ms: 1}}, want: "long:EXEC:67ms"},
		{name: "where all were short", counters: &execCounters{9000, time.Second, buckets{ms: 9000}}},
		{name: "among many, with no histogram", counters: &execCounters{9000, time.Second, nil}},
		{name: "behind another client's", counters: &execCounters{4, 195 * ms, nil}, entries: []*entry{logged("10.0.0.9:1", 190*ms, "SORT k")}},
		{
			name: "by the sum of its entries", want: "few:EXEC:30ms",
			entries: []*entry{logged(linkAddr, 15*ms, "INCR few"), logged(linkAddr, 15*ms, "INCR other"), logged(linkAddr, 15*ms, "INCR few")},
		},
	} {
		var all transactions
		all.await([]*call{transaction("short", 1, 58), transaction("long", 2, 1088), transaction("few", 3, 2)})
		all.note(c.entries, nil)
		if got := blamed(all.judge(new(matcher), c.counters, nil, maxTime)); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestCountNew(t *testing.T) {
	at := func(id, unixTime int64) *entry { return &entry{id: id, unixTime: unixTime} }
	for _, c := range []struct {
		name    string
		last    *entryID
		entries []*entry
		want    int
	}{
		{"as usual", &at(5, 110).entryID, []*entry{at(7, 120), at(6, 120), at(5, 110), at(4, 110)}, 2},
		{"after SLOWLOG RESET", &at(5, 110).entryID, []*entry{at(9, 120)}, 1},
		{"after a restart", &at(5, 110).entryID, []*entry{at(1, 120), at(0, 120)}, 2},
		{"after a restart, past the last id", &at(1, 110).entryID, []*entry{at(2, 120), at(1, 120), at(0, 120)}, 3},
		{"on another server with a history", &at(5, 110).entryID, []*entry{at(3, 120), at(2, 50)}, 1},
		{"at the first read", nil, []*entry{at(3, 101), at(2, 100), at(1, 50)}, 1},
	} {
		r := reader{last: c.last, since: time.Unix(100, 0)}
		if got := r.countNew(c.entries); got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}
