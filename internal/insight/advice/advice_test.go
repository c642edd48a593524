package advice

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/redis/command"
)

func TestFor(t *testing.T) {
	for name, tc := range map[string]struct {
		facts Facts
		want  []string // a phrase of each line, in order
	}{
		"nothing known":  {Facts{}, nil},
		"JSON":           {Facts{Type: "string", Bytes: 1 << 20, JSON: true}, []string{"as a hash"}},
		"string":         {Facts{Type: "string", Bytes: 1 << 20, NoTTL: true}, []string{"Compress", "no TTL"}},
		"hash":           {Facts{Type: "hash", Elements: 1_000_000}, []string{"256 buckets"}},
		"own limit":      {Facts{Type: "set", Elements: 400, ElementLimit: 100}, []string{"8 buckets"}},
		"large elements": {Facts{Type: "hash", Elements: 3, Bytes: 30 << 20}, []string{"HSCAN or HMGET.", "elements are large"}},
		"queue":          {Facts{Type: "list", Elements: 20000, OnlyGrows: true}, []string{"consumers lag", "LTRIM"}},
		"scripts":        {Facts{Commands: []string{"EVAL", "EVALSHA"}}, []string{"one page"}},
		"wide write":     {Facts{Commands: []string{"SADD", "HSET"}, CostlyCommands: []string{"SADD"}}, []string{"Give SADD at most"}},
		"new rules": {
			Facts{Commands: []string{"BITOP", "FLUSHDB", "GEOSEARCH", "LCS", "LREM", "MGET"}},
			[]string{"part by part", "FLUSHDB with ASYNC", "ANY", "in the application", "LREM walks", "MGET at most"},
		},
		"commands": {Facts{Commands: []string{"KEYS", "GET", "DEL", "KEYS"}}, []string{"UNLINK", "SCAN"}},
	} {
		got := For(tc.facts)
		if len(got) != len(tc.want) {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
			continue
		}
		for i, phrase := range tc.want {
			if !strings.Contains(got[i], phrase) {
				t.Errorf("%s: %q lacks %q", name, got[i], phrase)
			}
		}
	}
}

func TestAdviceNamesRealCommandsAndNoTrimBeforePurge(t *testing.T) {
	names := slices.Concat(slices.Collect(maps.Keys(instead)), slices.Collect(maps.Keys(insteadIfCostly)))
	for _, name := range names {
		if len(command.Named(name)) == 0 {
			t.Errorf("%q is not in the command table", name)
		}
	}
	trim := regexp.MustCompile(`LTRIM|ZREMRANGEBYRANK|XTRIM|MAXLEN|MINID`)
	for _, kind := range []string{"list", "zset", "stream"} {
		for _, line := range For(Facts{Type: kind, Elements: 1e6, Commands: names, CostlyCommands: names}) {
			if at := trim.FindStringIndex(line); at != nil && !strings.Contains(line[:at[0]], "respguard purge --keep") {
				t.Errorf("this could stall Redis: %s", line)
			}
		}
	}
}
