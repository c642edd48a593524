package purge

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/respguard/respguard/internal/tools/listing"
)

func TestReportsRoundTrip(t *testing.T) {
	piece := rapid.SampledFrom([]string{"a", "key", "total", "0", " ", ",", ";", `"`, "=", "\n", "\r", "\x00", "\xff", `\`, "x41", "é", "\ufeff", "{"})
	rapid.Check(t, func(t *rapid.T) {
		collector := listing.NewCollector(listing.Options{})
		defer collector.Close()
		shard := collector.AddShard("server")
		var want []Target
		for i, pieces := range rapid.SliceOfN(rapid.SliceOfN(piece, 0, 4), 0, 5).Draw(t, "keys") {
			target := Target{DB: i, Key: strings.Join(pieces, ""), Type: "string"}
			collector.Add(shard, &listing.Sample{Key: []byte(target.Key), DB: i, Type: "string", Bytes: 1})
			want = append(want, target)
		}
		for _, format := range []listing.Format{listing.FormatJSON, listing.FormatCSV} {
			var file bytes.Buffer
			if err := collector.Report().Write(&file, format, ""); err != nil {
				t.Fatal(err)
			}
			if got, err := ReadReport(&file, 0); err != nil || !slices.Equal(got, want) {
				t.Fatalf("%s: got %+v, %v; want %+v", format, got, err, want)
			}
		}
	})
}

func TestReportsAsPeopleSaveThem(t *testing.T) {
	const clean = "key,db,type\ncafé:1,0,hash\n\"a,b\",3,set\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	const first, second = `{"key":"café:1","db":0,"type":"hash"}`, `{"key":"a,b","db":3,"type":"set"}`
	want := []Target{{0, "café:1", "hash"}, {3, "a,b", "set"}}
	for name, file := range map[string]string{
		"Windows":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"PowerShell":  utf16,
		"old Mac":     strings.ReplaceAll(clean, "\n", "\r"),
		"semicolons":  "sep=;\nBig \"keys\";;\n;;\nType; DB; Key\nhash;0,00;café:1\n;;\nset;3,00;a,b;\n;3;Total\n",
		"tabs":        "key\tnote\tdb\ttype\ncafé:1\t\t0\thash\na,b\t\t3E+00\tset",
		"two reports": "key,db,type\ncafé:1,0,hash\nkey,db,type\n\"a,b\",3,set\n",
		"jq list":     "[" + first + "," + second + "]",
		"jq series":   first + "\n" + second + "\n",
		"proxy JSON":  `{"keys":[` + first + `,{"key":"*","kind":"glob"},{"key":"x","kind":"command"},` + second + `]}`,
		"proxy CSV": "rule,command,key,db,type\nbig_read,HGETALL,café:1,0,hash\nkeys,KEYS,x,0,\ndenied,SORT,x,0,list\nthrottle,GET,x,0,\n" +
			"big_read,FCALL,x,0,\nbig_del,DEL,\"a,b\",3,set\n",
	} {
		if got, err := ReadReport(strings.NewReader(file), 7); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
	if got, err := ReadReport(strings.NewReader("key\nonly\n"), 7); err != nil || !slices.Equal(got, []Target{{DB: 7, Key: "only"}}) {
		t.Errorf("without a db column: got %+v, %v", got, err)
	}
}

func TestDoubtfulReportsAreRefused(t *testing.T) {
	for file, want := range map[string]string{
		" \n":                              "empty",
		"KEY  DB  TYPE\ncart  0  hash\n":   "--format json",
		"pattern,keys\ncart:*,5\n":         `column named "key"`,
		"redacted_key,db\ncart:*,0\n":      "redact_keys",
		"title\nkey,db\na,0\nb,\n":         "line 4: b has no db",
		"key,db\na,1.5\n":                  `line 2: db is "1.5"`,
		"key,db\na,NaN\n":                  `db is "NaN"`,
		"key\na,b\n":                       "line 2: it has 2 cells",
		"key,db,key\na,0,b\n":              `two columns are named "key"`,
		"key,db\ncaf\xe9,0\n":              "save the file as UTF-8",
		"key,db\n\"a,0\n":                  "line 2",
		`{"redacted":true,"keys":[]}`:      "redact_keys",
		`{"types":[]}`:                     `no list named "keys"`,
		`{"keys":[{"key":"a"},{"db":1}]}`:  `entry 2: it has no "key"`,
		`{"keys":[{"key":5}]}`:             "JSON number",
		`{"keys":[{"key":"a","cut":true}]`: "JSON is cut short",
		`[{"key":"a","cut":true}]`:         "name is cut short",
		"{\n\"keys\": [,]}":                "line 2",
	} {
		if got, err := ReadReport(strings.NewReader(file), 0); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %+v, %v; want %q", file, got, err, want)
		}
	}
}
