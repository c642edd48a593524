package topology

import "testing"

func TestParseRedirect(t *testing.T) {
	for line, want := range map[string]Redirect{
		"-MOVED 3999 10.0.0.1:6381\r\n": {Slot: 3999, Addr: "10.0.0.1:6381"},
		"ASK 0 redis-2.example:7000":    {Ask: true, Addr: "redis-2.example:7000"},
		"MOVED 16383 ::1:6381":          {Slot: 16383, Addr: "[::1]:6381"},
		"MOVED 1 [::1]:6381":            {Slot: 1, Addr: "[::1]:6381"},
		"MOVED 1 :6381":                 {Slot: 1, Addr: "from:6381"},
		"MOVED 1 ?:6381":                {Slot: 1, Port: "6381"},
	} {
		if got, ok := ParseRedirect([]byte(line), "from:1"); !ok || got != want {
			t.Errorf("%q: got %+v, %v", line, got, ok)
		}
	}
	for _, line := range []string{"", "-ERR MOVED 1 a:1", "MOVED", "MOVED 1", "MOVED 16384 a:1", "MOVED -1 a:1", "MOVED 1 a", "ASK 1 a:x", "ASK 1 to a:1", "MOVED ASK 1 a:1"} {
		if got, ok := ParseRedirect([]byte(line), "from:1"); ok {
			t.Errorf("%q was read as %+v", line, got)
		}
	}
}
