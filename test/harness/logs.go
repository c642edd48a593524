package harness

import (
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"sync"
)

// Fields is one JSON log line, or the fields that a wanted line has.
type Fields map[string]any

// Text returns a field as it prints, or "" if the line lacks it.
func (f Fields) Text(name string) string {
	value, ok := f[name]
	if !ok {
		return ""
	}
	return fmt.Sprint(value)
}

// Has reports whether the line has every wanted field, compared as text.
func (f Fields) Has(want Fields) bool {
	for name := range want {
		if f.Text(name) != want.Text(name) {
			return false
		}
	}
	return true
}

// parsedLogs keeps the lines already decoded, since a test that waits asks for them many times.
type parsedLogs struct {
	mu     sync.Mutex
	lines  []Fields
	offset int // in stderr, of the first line not yet decoded
}

// Logs returns the JSON log lines so far that have the wanted fields; all for nil.
func (p *Process) Logs(want Fields) []Fields {
	p.logs.mu.Lock()
	defer p.logs.mu.Unlock()
	for text := range strings.Lines(p.stderr.from(p.logs.offset)) {
		if !strings.HasSuffix(text, "\n") {
			break // the rest of it is still to come
		}
		p.logs.offset += len(text)
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		var line Fields
		if decoder.Decode(&line) == nil {
			p.logs.lines = append(p.logs.lines, line)
		}
	}
	var found []Fields
	for _, line := range p.logs.lines {
		if line.Has(want) {
			found = append(found, maps.Clone(line))
		}
	}
	return found
}

// WaitLog returns the first log line that has the wanted fields, once there is one.
func (p *Process) WaitLog(want Fields) Fields {
	p.t.Helper()
	var lines []Fields
	p.waitFor(fmt.Sprint("a log line with ", want), func() bool {
		lines = p.Logs(want)
		return len(lines) > 0
	})
	return lines[0]
}

// WaitStderr waits until the standard error holds the text.
func (p *Process) WaitStderr(text string) {
	p.t.Helper()
	p.waitFor(fmt.Sprintf("%q on stderr", text), func() bool { return strings.Contains(p.Stderr(), text) })
}

// waitFor is Eventually, but gives up as soon as the process has ended.
func (p *Process) waitFor(what string, done func() bool) {
	p.t.Helper()
	Eventually(p.t, what, func() bool {
		exited := p.Exited()
		if done() {
			return true
		}
		if exited {
			p.t.Fatalf("respguard exited with code %d before %s", p.Wait(), what)
		}
		return false
	})
}
