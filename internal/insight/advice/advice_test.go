package advice

import (
	"strings"
	"testing"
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
		"commands":       {Facts{Commands: []string{"KEYS", "GET", "DEL", "KEYS"}}, []string{"UNLINK", "SCAN"}},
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
