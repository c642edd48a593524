package config

import (
	"os"
	"testing"
	"time"
)

func TestSlowWriterNeverTakesEffectEarly(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(t *testing.T, path string) *os.File{
		"truncated": func(_ *testing.T, path string) *os.File { return must(os.Create(path)) },
		"removed first": func(t *testing.T, path string) *os.File {
			check(t, os.Remove(path))
			return must(os.Create(path))
		},
		"renamed while open": func(t *testing.T, path string) *os.File {
			file := must(os.Create(path + ".tmp"))
			check(t, os.Rename(path+".tmp", path))
			return file
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := write(t, t.TempDir()+"/c.yml", elements(1))
			w := watch(t, path, quick)
			file := open(t, path)
			must(file.WriteString(elements(2000))) // valid, whole lines, and no shorter than before
			w.expectLog("still open for writing")
			w.hangUp()
			w.expectLog("still open for writing")
			must(file.WriteString("mode: observe\n"))
			check(t, file.Close())
			if c := w.next(); c.Mode != Observe || c.Big.Elements != 2000 {
				t.Fatalf("applied %+v", c)
			}
		})
	}
}

// The tests own their files, so hasWriter sees a writer for them. A proxy that runs as another user has only this.
func TestNotifierTellsAnOpenWriterFromAClosedOne(t *testing.T) {
	t.Parallel()
	path := write(t, t.TempDir()+"/c.yml", elements(1))
	events := must(newNotifier(path))
	defer events.close()
	file := must(os.Create(path))
	must(file.WriteString(elements(2)))
	if state := events.state(); state != writing {
		t.Fatalf("with the file open the state is %d", state)
	}
	check(t, file.Close())
	if state := events.state(); state != closed {
		t.Fatalf("with the file closed the state is %d", state)
	}
}

func TestStartUpWaitsForAWriter(t *testing.T) {
	t.Parallel()
	file := must(os.Create(t.TempDir() + "/c.yml"))
	must(file.WriteString(elements(5)))
	time.AfterFunc(200*time.Millisecond, func() {
		must(file.WriteString("mode: observe\n"))
		file.Close()
	})
	source := newSource(t, "--config", file.Name())
	source.delays.cutShort = time.Minute
	if c := must(source.Load()); c.Mode != Observe {
		t.Fatalf("loaded %+v", c)
	}
}

func TestOtherFilesDoNotDisturbTheWatch(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	events := must(newNotifier(write(t, dir+"/c.yml", elements(1))))
	defer events.close()
	write(t, dir+"/proxy.log", "a line\n")
	if state := events.state(); state != unknown || len(events.changes()) != 0 {
		t.Fatalf("state %d, %d changes", state, len(events.changes()))
	}
}
