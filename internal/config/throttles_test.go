package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func loadThrottle(t *testing.T, fields string) (*Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "respguard.yml")
	if err := os.WriteFile(path, []byte("throttles:\n  - {"+fields+"}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return newSource(t, "--config", path).Load()
}

func TestThrottleRates(t *testing.T) {
	for text, throttle := range map[string]Throttle{
		"per_second: 0": {PerSecond: new(0.0)}, "per_second: 0.5": {PerSecond: new(0.5)}, "per_second: .25": {PerSecond: new(0.25)},
		`per_second: "10,000"`: {PerSecond: new(10000.0)}, "bytes_per_second: 20MiB": {BytesPerSecond: new(20 * MiB)},
	} {
		want := Default()
		throttle.Key, throttle.Reason = "k", "r"
		want.Throttles = []Throttle{throttle}
		got, err := loadThrottle(t, "key: k, reason: r, "+text)
		expectConfig(t, got, err, want)
	}
}

func TestBadThrottlesSayWhy(t *testing.T) {
	for fields, want := range map[string]string{
		"per_second: 1, reason: r, until: 2030-1-1":             "would match everything",
		"key: k, reason: r":                                     "needs per_second or bytes_per_second",
		"key: k, per_second: 1":                                 "needs a reason",
		"key: k, per_second: 1, bytes_per_second: 1, reason: r": "write two throttles",
		"key: k, per_second: -1":                                "is not a number",
		"key: k, per_second: NaN":                               "is not a number",
		`key: k, per_second: "1,5"`:                             "is not a number",
		"key: k, per_second: 0.00001":                           "from 0.001 to 1000000000",
		"key: k, per_secnd: 1":                                  "did you mean per_second",
	} {
		if _, err := loadThrottle(t, fields); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
}
