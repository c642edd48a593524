package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/respguard/respguard/test/redistest"
)

func TestExitCodesAndMessages(t *testing.T) {
	addr := redistest.Start(t).Addr
	broken := filepath.Join(t.TempDir(), "broken.yml")
	if err := os.WriteFile(broken, []byte("mode: observe\nthread: 2\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		args           string
		code           int
		stdout, stderr string
	}{
		{"", 0, "Available Commands", ""},
		{"version", 0, "respguard ", ""},
		{"--version", 0, "respguard ", ""},
		{"completion bash", 0, "__start_respguard", ""},
		{"__complete serve --mode o", 0, "observe", "Completion ended"},
		{"chek", 2, "", "Did you mean"},
		{"check --nope", 2, "", "Run 'respguard check --help'"},
		{"check redis://u:hunter2@host", 2, "", "--upstream"},
		{"redis://u:hunter2@host", 2, "", "unknown command"},
		{"check -upstream=redis://u:hunter2@host", 2, "", "unknown shorthand flag"},
		{"check --db 1", 2, "", "go with --explain"},
		{"check --upstream redis://u:hunter2@host:x", 1, "", "--upstream: the port"},
		{"check --offline --config " + broken, 1, "", "line 2: unknown field \"thread\": did you mean threads?"},
		{"check --offline --strict", 0, "0 failures, 0 warnings", ""},
		{"check --upstream " + addr, 0, "standalone", ""},
		{"check --strict --format json --upstream " + addr, 3, `"level": "warn"`, ""},
		{"check --upstream redis://u:hunter2@" + addr, 1, "WRONGPASS", ""},
		{"check --explain PING --upstream " + addr, 0, "would be passed", ""},
	} {
		var stdout, stderr strings.Builder
		code := run(t.Context(), strings.Fields(test.args), &stdout, &stderr)
		if code != test.code || !strings.Contains(stdout.String(), test.stdout) || !strings.Contains(stderr.String(), test.stderr) ||
			test.stderr == "" && stderr.Len() > 0 || strings.Contains(stdout.String()+stderr.String(), "hunter2") {
			t.Errorf("respguard %s: exit code %d\nstdout: %.500s\nstderr: %s", test.args, code, &stdout, &stderr)
		}
	}
}

func TestEveryCommandHasExamples(t *testing.T) {
	for _, cmd := range subcommands() {
		if !strings.Contains(cmd.Example, "respguard "+cmd.Name()) {
			t.Errorf("%s has no example", cmd.Name())
		}
	}
}
