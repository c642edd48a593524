package config

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
)

const secret = "hunter2"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t testing.TB, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func newSource(t testing.TB, args ...string) *Source {
	t.Helper()
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	AddFlags(flags)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	return NewSource(flags)
}

func loadText(t testing.TB, text string, args ...string) (*Config, error) {
	t.Helper()
	path := write(t, filepath.Join(t.TempDir(), "c.yml"), text)
	return newSource(t, append(args, "--config", path)...).Load()
}

func expectConfig(t *testing.T, got *Config, err error, want *Config) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got  %+v\nwant %+v", got, want)
	}
}

func TestShippedFiles(t *testing.T) {
	source := newSource(t, "--config", "../../configs/respguard.yml")
	got, err := source.Load()
	expectConfig(t, got, err, Default())

	given := must(source.result.document.decode(Default(), ""))
	manual := string(must(os.ReadFile("../../docs/configuration.md")))
	for _, s := range Default().settings() {
		if given[s.name] == 0 {
			t.Errorf("configs/respguard.yml lacks %s", s.name)
		}
		if !strings.Contains(manual, "`"+s.name+"`") {
			t.Errorf("docs/configuration.md lacks %s", s.name)
		}
	}
	for name, mode := range map[string]Mode{"staging": Observe, "production": Enforce, "no-stall": Enforce} {
		if c, err := newSource(t, "--config", "../../configs/"+name+".yml").Load(); err != nil || c.Mode != mode {
			t.Errorf("%s: %+v, %v", name, c, err)
		}
	}
}

const sample = `# A policy
mode: observe
big:
  string_bytes: 10 KiB   # as it was
rules:
  keys: paginate
  big_read: {max_elements: 500}
  big_del: {action: off}
  denied: [flushall, config|set]
exemptions:
  - rule: big_read
    key: "config:*"
    cidr: 10.1.2.3/8
    db: 0
    max_bytes: 1.5mb
    until: 2030-12-31
    reason: read once at start-up
`

func sampleConfig() *Config {
	c := Default()
	c.Mode = Observe
	c.Rules.Keys.Action = Paginate
	c.Rules.BigRead.MaxElements = 500
	c.Rules.BigDel.Action = Off
	c.Rules.Denied.Commands = []string{"FLUSHALL", "CONFIG SET"}
	c.Exemptions = []Exemption{{
		Rule: RuleBigRead, Key: "config:*", CIDR: netip.MustParsePrefix("10.0.0.0/8"), DB: new(0), MaxBytes: 1536 * KiB,
		Until: time.Date(2031, 1, 1, 0, 0, 0, 0, time.UTC), Reason: "read once at start-up",
	}}
	return c
}

func TestFileAsPeopleSaveIt(t *testing.T) {
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	for name, text := range map[string]string{
		"clean":            sample,
		"CRLF":             crlf,
		"CR":               strings.ReplaceAll(sample, "\n", "\r"),
		"BOM":              "\uFEFF" + crlf,
		"UTF-16":           must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)),
		"Latin-1 comment":  "# caf\xe9\n" + sample,
		"no final newline": strings.TrimSpace(sample),
		"trailing spaces":  strings.ReplaceAll(sample, "\n", "  \n"),
		"trailing tabs":    strings.ReplaceAll(sample, "\n", "\t\n"),
		"tab after colon":  strings.ReplaceAll(sample, ": ", ":\t"),
		"blank lines":      strings.ReplaceAll(sample, "\n", "\n\n"),
		"indented":         "  " + strings.ReplaceAll(sample, "\n", "\n  "),
		"markers":          "---\n" + sample + "...\n",
		"date in words":    strings.Replace(sample, "2030-12-31", "31 Dec 2030", 1),
		"date and time":    strings.Replace(sample, "2030-12-31", "2031-01-01 01:00 +01:00", 1),
		"capitals":         strings.Replace(sample, "observe", "Observe", 1),
		"folded reason":    strings.Replace(sample, "read once at", ">\n      read once\n      at", 1),
	} {
		t.Run(name, func(t *testing.T) {
			got, err := loadText(t, text)
			expectConfig(t, got, err, sampleConfig())
		})
	}
}

func TestNothingSetMeansDefaults(t *testing.T) {
	got, err := newSource(t).Load()
	expectConfig(t, got, err, Default())
	for _, text := range []string{"# nothing\n", "{}", "---\n", "rules:\n  # keys: log\nexemptions:\nmirror:\n"} {
		got, err := loadText(t, text)
		expectConfig(t, got, err, Default())
	}
}

func TestValuesStayAsTyped(t *testing.T) {
	for _, text := range []string{"007", "1e3", "0x1F", "1_000", "no", "1.50", "2030-01-01", "a#b", "a:b", "cart:*", "127.0.0.1:6379", "redis://u:p@h:1/0", "a&b*c!d", "-a"} {
		for _, layout := range []string{"admin_token: %s", "{admin_token: %s}", "{admin_token: %s, threads: 1}", `{"admin_token":"%s"}`} {
			if c, err := loadText(t, fmt.Sprintf(layout, text)); err != nil || c.AdminToken != text {
				t.Errorf(layout+": %+v, %v", text, c, err)
			}
		}
	}
}

func TestAnchorsAndMerges(t *testing.T) {
	c, err := loadText(t, `
exemptions:
  - &base {rule: big_read, key: a, reason: &why old code}
  - <<: *base
    key: b
  - {user: u, reason: *why}
`)
	want := Default()
	want.Exemptions = []Exemption{
		{Rule: RuleBigRead, Key: "a", Reason: "old code"}, {Rule: RuleBigRead, Key: "b", Reason: "old code"}, {User: "u", Reason: "old code"},
	}
	expectConfig(t, c, err, want)
}

func TestRelativePathsStartAtTheFile(t *testing.T) {
	dir := t.TempDir()
	c := must(newSource(t, "--config", write(t, dir+"/c.yml", "tls: {cert: a.crt, key: /b.key}")).Load())
	if want := (ServerTLS{Cert: dir + "/a.crt", Key: "/b.key"}); c.TLS != want {
		t.Fatalf("got %+v", c.TLS)
	}
}

func TestFaultsNameLineAndCauseButNoSecret(t *testing.T) {
	for _, test := range []struct{ text, want string }{
		{"mode: observe\nmdoe: x", `line 2: unknown field "mdoe"`},
		{"rules:\r\n  # c\r\n\r\n  big_read:\r\n    max_element: 5\r\n", `line 5: unknown field "max_element" in rules.big_read: did you mean max_elements?`},
		{"rules:\n  keys: {max_bytes: 1}", "line 2: unknown field \"max_bytes\" in rules.keys: the fields here are action"},
		{"mode: watch", `line 1: mode: "watch" is not enforce or observe`},
		{"rules:\n  big_del: block", "line 2: rules.big_del.action: \"block\" is not unlink, always, log or off"},
		{"big:\n  string_bytes: 1,5 MB", "line 2: big.string_bytes: \"1,5 MB\" is not a size"},
		{"big:\n  elements: 0", "must be at least 1"},
		{"big:\n  elements: -5", "not a whole number"},
		{"big:\n  elements: 10.000", "not a whole number"},
		{"big:\n  elements: 99999999999999999999", "too large"},
		{"big: {elements: 10,000}", "line 1: inside {...}"},
		{"big: 5", "line 1: big: expected fields"},
		{"timeouts:\n  reply: 30", "line 2: timeouts.reply: \"30\" is not a duration"},
		{"mirror:\n  percent: NaN", "not a number from 0 to 100"},
		{"mode: observe\nmode: enforce", "line 2: mode is already set on line 1"},
		{"big.elements: 5\nbig: {elements: 6}", "line 2: big.elements is already set on line 1"},
		{"big:\n\telements: 5", "line 2: a tab"},
		{"mode: observe\n---\nmode: enforce", "line 3: settings go on after ---"},
		{"mode: observe\n...\nmode: enforce", "line 3: settings go on after ---"},
		{"big:\n\u00a0\u00a0elements: 5", "line 2: a no-break space"},
		{"threads: 1\nmode:\u00a0observe", "line 2: a no-break space"},
		{"```yaml\nmode: observe\n```", "line 1: not valid YAML: outside quotes"},
		{"rules:\n  denied:\n    - FLUSHALL\n    - FLUSHAL", `line 4: rules.denied.commands: "FLUSHAL" is not a command`},
		{"mode:", "line 1: mode: has no value"},
		{"mode:\nthreads: 2", "line 1: mode: has no value"},
		{"listen: []", "line 1: listen: needs at least one"},
		{"- a", "line 1: expected fields"},
		{"tls:\n  cert: a", "line 2: tls.cert: needs tls.key"},
		{"exemptions:\n  key: a", "line 1: exemptions: expected a list"},
		{"exemptions:\n  - key: a", "line 2: this exemption needs a reason"},
		{"exemptions:\n  - reason: a", "line 2: this exemption would match everything"},
		{"exemptions:\n  - {rule: keys, max_elements: 5, reason: a}", "no limit to raise"},
		{"exemptions:\n  - rule: keys\n    key:\n    reason: a", "line 3: key: has no value"},
		{"exemptions:\n  - key: \"\"", "line 2: key: is empty"},
		{"exemptions:\n  - key: “a*”", "line 2: key: starts with a curly quote"},
		{"exemptions:\n  - key: caf\xe9", "line 2: key: holds bytes that are not UTF-8"},
		{"exemptions:\n  - key: *:cache\n    reason: a", "line 2: a value that starts with * needs quotes"},
		{"exemptions:\n  - key: [a, b]", "line 2: key: takes one value"},
		{"exemptions:\n  - until: 01/02/2030", "line 2: until: \"01/02/2030\" is not a date"},
		{"exemptions:\n  - cidr: 10.0.0.0/33", "line 2: cidr:"},
		{"exemptions:\n  - &a\n    <<: *a", "nested more than"},
		{"mode: " + strings.Repeat("[", 100_000), "nested more than"},
		{strings.Repeat("- ", 100_000), "nested more than"},
		{strings.Repeat("a: {}\n", 100_000), "fields in a row"},
		{strings.Repeat("# padding\n", 500_000), "larger than 4MiB"},

		{"upstream: redis://u:hunter2@host:x", "line 1: upstream: the port"},
		{"upstream: redis://u:hunter2", "line 1: upstream: the port"},
		{"upstream: redis://u:hunter2@host/3", "names database 3"},
		{"upstream: \"redis://u:hunter2@host\nmode: observe", "line 1: not valid YAML"},
		{"upstream:redis://u:hunter2@host", "line 1: expected fields"},
		{"upstream: redis://u:hunter2@host\n  mode: observe", "not valid YAML"},
		{"upstream: redis://u:hunter2@localhost:6380", "own listen address"},
		{"mode: observe\n  redis://u:hunter2@host", "line 1: mode: the value is not"},
		{"admin: redis://u:hunter2@host", "line 1: admin: expected host:port"},
		{"listen: redis://u:hunter2@host", "line 1: listen: takes host:port"},
		{"sentinel: {password: a,hunter2}", "line 1: inside {...}"},
		{"sentinel:\n  password: *hunter2", "line 2: a value that starts with *"},
		{"sentinel:\n  password: !hunter2", "line 2"},
		{"sentinel:\n  password: &hunter2", "line 2"},
		{"sentinel:\n  password: #hunter2", "line 2: sentinel.password: has no value"},
		{"sentinel:\n  password: @hunter2", "line 2: not valid YAML"},
		{"sentinel:\n  password: |hunter2", "line 2: not valid YAML"},
	} {
		_, err := loadText(t, test.text)
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%.60q\n got: %.300v\nwant: %s", test.text, err, test.want)
		}
	}
}

func TestPrecedence(t *testing.T) {
	t.Setenv("RESPGUARD_CONFIG", write(t, t.TempDir()+"/c.yml", "mode: observe\nthreads: 3\nadmin: off\nlisten: [a:1, b:2]\nmirror: file:1"))
	t.Setenv("RESPGUARD_MODE", "enforce")
	t.Setenv("RESPGUARD_THREADS", "4")
	t.Setenv("RESPGUARD_ADMIN", "")
	t.Setenv("RESPGUARD_LISTEN", "c:3, unix:///d.sock")
	t.Setenv("RESPGUARD_MIRROR_ADDRESS", "variable:1")
	t.Setenv("RESPGUARD_RULES_BIG_READ_MAX_BYTES", "1mb\n")
	t.Setenv("RESPGUARD_PORT", "tcp://10.0.0.1:6380")
	t.Setenv("RESPGUARD_UPSTRAEM", "x")
	source := newSource(t, "--threads", "5", "--mirror", "flag:1")
	c := must(source.Load())

	got := fmt.Sprintln(c.Mode, c.Threads, c.Admin, c.Listen, c.Mirror.Address, c.Rules.BigRead)
	if want := "enforce 5 off [c:3 unix:///d.sock] flag:1 {block 10000 1MiB}\n"; got != want {
		t.Errorf("got %s", got)
	}
	notes := strings.Join(source.Notes(), "\n")
	for _, want := range []string{"mode on line 1", "RESPGUARD_MODE beats it", "--threads beats it", "did you mean RESPGUARD_UPSTREAM?"} {
		if !strings.Contains(notes, want) || strings.Contains(notes, "RESPGUARD_PORT") {
			t.Errorf("want %q in:\n%s", want, notes)
		}
	}

	t.Setenv("RESPGUARD_MODE", "loud")
	if _, err := source.Load(); err == nil || !strings.HasPrefix(err.Error(), "RESPGUARD_MODE: ") {
		t.Errorf("got %v", err)
	}
}

func TestAddressesThatMeet(t *testing.T) {
	for args, want := range map[string]string{
		"--upstream 127.0.0.1:6380":                        "own listen address",
		"--listen :7000 --upstream localhost:7000":         "own listen address",
		"--listen 0.0.0.0:7000 --upstream 127.0.0.2:7000":  "own listen address",
		"--listen /a/b.sock --upstream unix:///a//b.sock":  "own listen address",
		"--mirror localhost:6380":                          "repeat for ever",
		"--mirror redis://localhost":                       "run twice",
		"--admin 127.0.0.1:6380":                           "a port of its own",
		"--listen 127.0.0.1:7000 --listen 127.0.0.1:7000":  "twice",
		"--listen 127.0.0.2:6379":                          "",
		"--listen :6379 --upstream 192.0.2.1:6379":         "",
		"--listen 127.0.0.1:0 --admin 127.0.0.1:0":         "",
		"--listen 127.0.0.1:7000 --listen [::1]:7000":      "",
		"--upstream redis+sentinel://a/x --mirror b:26379": "",
	} {
		_, err := newSource(t, strings.Fields(args)...).Load()
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestJSONHoldsNoSecret(t *testing.T) {
	c := must(loadText(t, "upstream: redis://u:hunter2@a\nmirror: redis://:hunter2@b:1\nadmin_token: hunter2\nsentinel: {password: hunter2}"))
	if text := string(must(json.Marshal(c))); strings.Contains(text, secret) {
		t.Fatal(text)
	}
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]Size{
		"10240": 10240, "10kb": 10240, "10 KiB": 10240, "10KB": 10240, "10Ki": 10240, "10k": 10_000, "10,240": 10240, "10_240 bytes": 10240,
		"512B": 512, "1.5 MiB": 1536 * KiB, "16\u00a0MB": 16 * MiB, "2g": 2_000_000_000, "2Gi": 2 * GiB,
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
		if again, err := ParseSize(want.String()); again != want || err != nil {
			t.Errorf("%v reads back as %d, %v", want, again, err)
		}
	}
	for _, text := range []string{"", "kb", "-1", "1,5mb", "0,500mb", "1.5", "10 kbit", "1e3", "9999999999999 TiB"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q: got %d", text, got)
		}
	}
}

func FuzzFile(f *testing.F) {
	f.Add(sample)
	f.Add("exemptions:\n  - &a {key: !!str a, reason: |\n      b}\n  - <<: [*a]\n")
	f.Fuzz(func(t *testing.T, text string) {
		d, err := parseDocument([]byte(text))
		if err == nil {
			_, err = d.decode(Default(), "")
		}
		if err != nil && (!strings.HasPrefix(err.Error(), "line ") || strings.ContainsAny(err.Error(), "\n\x1b")) {
			t.Fatalf("%q", err)
		}
	})
}

func BenchmarkLoad(b *testing.B) {
	for _, count := range []int{1, 1000, 30_000} {
		var text strings.Builder
		text.WriteString("exemptions:\n")
		for i := range count {
			fmt.Fprintf(&text, "  - rule: big_read\n    key: \"tenant:%d:*\"\n    max_elements: 50000\n    reason: an old report\n", i)
		}
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			source := newSource(b, "--config", write(b, b.TempDir()+"/c.yml", text.String()))
			for b.Loop() {
				must(source.Load())
			}
		})
	}
}
