package logging

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"go.uber.org/zap"
)

func newTestLogger(t testing.TB, out io.Writer, onTerminal bool, format string) *Logger {
	t.Helper()
	logger, err := newLogger(out, onTerminal, "info", format)
	if err != nil {
		t.Fatal(err)
	}
	return logger
}

func TestEveryLineArrivesWhole(t *testing.T) {
	var out bytes.Buffer
	logger := newTestLogger(t, &out, false, "auto")
	var writers sync.WaitGroup
	for range 4 {
		writers.Go(func() {
			for range 1000 {
				logger.Warn("big key", zap.String("key", "a\nb"))
			}
		})
	}
	writers.Wait()
	logger.Close()

	count := 0
	for line := range bytes.Lines(out.Bytes()) {
		var entry struct{ Level, Msg, Key string }
		if err := json.Unmarshal(line, &entry); err != nil || entry.Level != "warn" || entry.Msg != "big key" || entry.Key != "a\nb" {
			t.Fatalf("%q: %v", line, err)
		}
		count++
	}
	if count != 4000 || logger.Dropped() != 0 {
		t.Fatalf("%d lines, %d dropped", count, logger.Dropped())
	}
}

func TestStalledSinkDropsCountsAndTells(t *testing.T) {
	reader, writer := io.Pipe()
	logger := newTestLogger(t, writer, false, "json")
	const sent = 10_000
	for range sent { // nothing reads yet, so a logger that blocks hangs here
		logger.Info("line", zap.String("padding", strings.Repeat("x", 1000)))
	}
	if logger.Dropped() == 0 {
		t.Fatal("nothing was dropped")
	}

	var arrived, told uint64
	for lines := bufio.NewScanner(reader); arrived+told < sent && lines.Scan(); {
		var entry struct{ Dropped uint64 }
		if err := json.Unmarshal(lines.Bytes(), &entry); err != nil {
			t.Fatal(err)
		}
		told += entry.Dropped
		if entry.Dropped == 0 {
			arrived++
		}
	}
	if arrived+told != sent || told != logger.Dropped() {
		t.Fatalf("%d arrived, %d reported, %d counted", arrived, told, logger.Dropped())
	}

	logger.Info("nobody reads this")
	logger.Close() // and this must return all the same
	reader.Close()
}

func TestTerminalFormAndLevels(t *testing.T) {
	t.Setenv("NO_COLOR", "1")
	var out bytes.Buffer
	logger := newTestLogger(t, &out, true, "auto")
	child := logger.With(zap.String("key", "\x1b[2J"))
	child.Debug("hidden")
	logger.SetLevel("debug")
	child.Debug("shown")
	logger.Close()
	if _, got, _ := strings.Cut(out.String(), "  "); got != `DEBUG  shown  {"key": "\u001b[2J"}`+"\n" {
		t.Fatalf("got %q", out.String())
	}
}

func TestUnknownLevelOrFormat(t *testing.T) {
	for _, args := range [][2]string{{"loud", "json"}, {"info", "xml"}} {
		if _, err := New(args[0], args[1]); err == nil {
			t.Errorf("%v was accepted", args)
		}
	}
}

func TestProcessOutlivesItsLogReader(t *testing.T) {
	if os.Getenv("LOGGING_TEST_CHILD") != "" {
		logger, err := New("info", "json")
		if err != nil {
			t.Fatal(err)
		}
		logger.Info("into a broken pipe")
		logger.Close()
		if logger.Dropped() != 1 {
			t.Fatalf("%d dropped", logger.Dropped())
		}
		return
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	reader.Close()
	defer writer.Close()
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env, child.Stderr = append(os.Environ(), "LOGGING_TEST_CHILD=1"), writer
	if output, err := child.Output(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func BenchmarkLine(b *testing.B) {
	logger := newTestLogger(b, io.Discard, false, "json")
	defer logger.Close()
	for b.Loop() {
		logger.Warn("big key", zap.String("key", "cart:42"), zap.Int("elements", 20_000))
	}
}
