package listing

import (
	"encoding/csv"
	"strings"
	"testing"
	"time"

	"github.com/respguard/respguard/internal/redis/keyname"
)

func TestWriteText(t *testing.T) {
	var out strings.Builder
	err := Table{Columns: []string{"key", "big_keys", "bytes", "ttl_ms", "client"}, Rows: [][]any{
		{Key("用户"), 1200, Bytes(1536), TTL(90_500), "\x1b[2Japp"},
		{Key("a\nb"), nil, Bytes(7), NoTTL, time.Unix(0, 0)},
	}}.WriteText(&out)
	want := `KEY     BIG KEYS    BYTES    TTL  CLIENT
用户       1,200  1.5 KiB  1m30s  \x1b[2Japp
a\x0ab         -      7 B   none  1970-01-01T00:00:00Z
`
	if err != nil || out.String() != want {
		t.Errorf("got %v\n%s", err, &out)
	}
}

func TestCSVKeysSurviveASpreadsheet(t *testing.T) {
	for key, want := range map[string]string{
		"cart:42": "cart:42", "12345": "12345", `a,"b"`: `a,"b"`, "marker": "marker",
		"=1+1": `\x3d1+1`, "+1": `\x2b1`, "-1": `\x2d1`, "@SUM(1)": `\x40SUM(1)`, "'a": `\x27a`, "\t=1": `\x09=1`, "a;=1": `a\x3b=1`,
		"007": `\x3007`, "1e5": `\x31e5`, "1.50": `\x31.50`, "1234567890123456": `\x31234567890123456`,
		"2024-01-02": `\x32024-01-02`, "12:30": `\x312:30`, "MAR1": `\x4dAR1`, "true": `\x74rue`,
	} {
		var out strings.Builder
		if err := (Table{Columns: []string{"key", "ttl_ms"}, Rows: [][]any{{Key(key), NoTTL}}}).WriteCSV(&out); err != nil {
			t.Fatal(err)
		}
		records, err := csv.NewReader(strings.NewReader(out.String())).ReadAll()
		if err != nil || records[1][0] != want || keyname.Parse(want) != key || records[1][1] != "-1" {
			t.Errorf("%q: got %q, %v; want %q", key, records, err, want)
		}
	}
}
