package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
)

// watched is a Source under Watch.
type watched struct {
	t       *testing.T
	source  *Source
	applied chan *Config
	logs    *observer.ObservedLogs
}

var quick = reloadDelays{replaced: 20 * time.Millisecond, written: 100 * time.Millisecond, cutShort: 200 * time.Millisecond, poll: 20 * time.Millisecond}

// unacceptable is a value of big.elements that apply turns down.
const unacceptable = 666

func watch(t *testing.T, path string, delays reloadDelays) *watched {
	t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	w := &watched{t: t, source: newSource(t, "--config", path), applied: make(chan *Config, 100), logs: logs}
	w.source.delays = delays
	w.source.hangups = make(chan os.Signal) // unbuffered, and deaf to another test's real signal
	current := must(w.source.Load())
	var running sync.WaitGroup
	running.Go(func() {
		w.source.Watch(t.Context(), current, zap.New(core), func(c *Config) error {
			if c.Big.Elements == unacceptable {
				return errors.New("turned down")
			}
			w.applied <- c
			return nil
		})
	})
	t.Cleanup(running.Wait)
	w.hangUp() // once this is answered, the watch is in place
	w.next()
	return w
}

func (w *watched) hangUp() { w.source.hangups <- syscall.SIGHUP }

func (w *watched) next() *Config {
	w.t.Helper()
	select {
	case c := <-w.applied:
		return c
	case <-time.After(20 * time.Second):
		w.t.Fatalf("nothing was applied; the log has %v", w.logs.All())
		return nil
	}
}

// expectElements checks the very next configuration, so it also proves that none came before it.
func (w *watched) expectElements(want int64) {
	w.t.Helper()
	if got := w.next().Big.Elements; got != want {
		w.t.Fatalf("big.elements is %d, want %d", got, want)
	}
}

func (w *watched) expectLog(want string) {
	w.t.Helper()
	var text string
	for deadline := time.Now().Add(20 * time.Second); !strings.Contains(text, want); time.Sleep(5 * time.Millisecond) {
		for _, line := range w.logs.TakeAll() {
			text += fmt.Sprintln(line.Message, line.ContextMap())
		}
		if time.Now().After(deadline) {
			w.t.Fatalf("want %q in the log:\n%s", want, text)
		}
	}
}

func elements(n int) string { return fmt.Sprintf("big:\n  elements: %d\n", n) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReloadHoweverTheFileIsSaved(t *testing.T) {
	t.Parallel()
	for name, save := range map[string]func(t *testing.T, dir string, edition int){
		"in place": func(t *testing.T, dir string, edition int) {
			check(t, os.MkdirAll(dir, 0o700))
			write(t, dir+"/c.yml", elements(edition))
		},
		"renamed over": func(t *testing.T, dir string, edition int) {
			check(t, os.MkdirAll(dir, 0o700))
			check(t, os.Rename(write(t, dir+"/c.tmp", elements(edition)), dir+"/c.yml"))
		},
		"moved aside and written anew": func(t *testing.T, dir string, edition int) {
			check(t, os.MkdirAll(dir, 0o700))
			if edition > 1 {
				check(t, os.Rename(dir+"/c.yml", dir+"/c.yml~"))
			}
			write(t, dir+"/c.yml", elements(edition))
		},
		"directory made anew": func(t *testing.T, dir string, edition int) {
			check(t, os.RemoveAll(dir))
			check(t, os.Mkdir(dir, 0o700))
			write(t, dir+"/c.yml", elements(edition))
		},
		"behind a link": func(t *testing.T, dir string, edition int) {
			write(t, dir+".real", elements(edition))
			if edition == 1 {
				check(t, os.Mkdir(dir, 0o700))
				check(t, os.Symlink("../conf.real", dir+"/c.yml"))
			}
		},
		"ConfigMap": func(t *testing.T, dir string, edition int) {
			data := fmt.Sprintf("..%d", edition)
			check(t, os.MkdirAll(filepath.Join(dir, data), 0o700))
			write(t, filepath.Join(dir, data, "c.yml"), elements(edition))
			check(t, os.Symlink(data, dir+"/..data_tmp"))
			check(t, os.Rename(dir+"/..data_tmp", dir+"/..data"))
			check(t, os.RemoveAll(fmt.Sprintf("%s/..%d", dir, edition-1)))
			if edition == 1 {
				check(t, os.Symlink("..data/c.yml", dir+"/c.yml"))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir() + "/conf"
			save(t, dir, 1)
			w := watch(t, dir+"/c.yml", quick)
			for edition := 2; edition <= 4; edition++ {
				save(t, dir, edition)
				w.expectElements(int64(edition))
			}
		})
	}
}

func TestBadFileLeavesTheOldConfig(t *testing.T) {
	t.Parallel()
	path := write(t, t.TempDir()+"/c.yml", elements(1)+"...\n")
	w := watch(t, path, quick)
	for text, want := range map[string]string{
		"big:\n  elemnts: 5\n...\n":      `line 2: unknown field "elemnts"`,
		"":                               "is empty",
		"# only the heading so far\n":    "is empty",
		elements(2):                      "is unfinished",
		elements(unacceptable) + "...\n": "turned down",
	} {
		write(t, path, text)
		w.expectLog(want)
	}
	check(t, os.Remove(path))
	w.expectLog("no such file")
	write(t, path, elements(3)+"...\n")
	w.expectElements(3)
}

func TestFileWrittenInClosedPartsTakesEffectWhole(t *testing.T) {
	t.Parallel()
	path := write(t, t.TempDir()+"/c.yml", "mode: observe\n"+elements(1))
	slow := quick
	slow.cutShort = time.Hour
	w := watch(t, path, slow)
	for _, part := range []string{"mode: observe\n", "mode: enforce\n", "mode: observe\nbig:\n  elements: 2"} {
		write(t, path, part)
		time.Sleep(2 * quick.written)
	}
	write(t, path, "mode: observe\n"+elements(2000))
	w.expectElements(2000)
}

func TestSettingsThatNeedARestartSaySoAndStay(t *testing.T) {
	t.Parallel()
	path := write(t, t.TempDir()+"/c.yml", "upstream: old:1\n")
	w := watch(t, path, quick)
	write(t, path, "upstream: new:1\nmode: observe\nlog: {level: debug, format: json}\n")
	c := w.next()
	if got := fmt.Sprintln(c.Upstream, c.Mode, c.Log); got != "old:1 observe {debug auto}\n" {
		t.Fatalf("got %s", got)
	}
	w.expectLog("settings:[upstream log.format]")
}

// Not parallel: the signal goes to the whole process.
func TestSIGHUPReloadsAtOnceEvenBeforeWatch(t *testing.T) {
	path := write(t, t.TempDir()+"/c.yml", elements(1))
	w := &watched{t: t, source: newSource(t, "--config", path), applied: make(chan *Config, 1)}
	w.source.delays = reloadDelays{replaced: time.Hour, written: time.Hour, cutShort: time.Hour, poll: time.Hour}
	current := must(w.source.Load())
	write(t, path, elements(2))
	check(t, syscall.Kill(os.Getpid(), syscall.SIGHUP))

	core, logs := observer.New(zap.InfoLevel)
	w.logs = logs
	go w.source.Watch(t.Context(), current, zap.New(core), func(c *Config) error { w.applied <- c; return nil })
	w.expectElements(2)
}

func TestPollingFindsChanges(t *testing.T) {
	t.Parallel()
	path := write(t, t.TempDir()+"/c.yml", elements(1))
	core, logs := observer.New(zap.InfoLevel)
	w := &watched{t: t, source: newSource(t, "--config", path), applied: make(chan *Config, 1), logs: logs}
	w.source.delays, w.source.hangups = quick, nil
	current := must(w.source.Load())
	events := newPoller(quick.poll)
	defer events.close()
	polling := &watcher{
		Source: w.source, events: events, log: zap.New(core), current: current, handled: w.source.loaded, seen: w.source.loaded,
		apply: func(c *Config) error { w.applied <- c; return nil },
	}
	go polling.run(t.Context())
	for edition := 2; edition <= 3; edition++ {
		write(t, path, elements(edition))
		w.expectElements(int64(edition))
	}
}
