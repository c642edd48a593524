package config

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	nameEvents  = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO
	writeEvents = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB
	maxLinks    = 40 // as the kernel allows
	// readPause bounds the wake-ups that a busy file in the same directory, such as a log, can cause.
	readPause = 50 * time.Millisecond
)

// inotify follows a path and not a file: it watches each name that the kernel passes on the way to it,
// so it sees an editor's rename and the swap of a ConfigMap's ..data link as well as writes in place.
//
// fsnotify cannot do this job, because it does not report that a writer has closed the file. That event is
// the only sign of an unfinished write when the file belongs to another user, as it does in /etc: see hasWriter.
type inotify struct {
	path    string
	file    *os.File // the instance, in the runtime's poller
	fd      int
	changed chan struct{}

	mu       sync.Mutex
	names    map[int][]string // by watch, the names that matter there; "" for the watched file itself
	latest   fileState
	isClosed bool
}

func newNotifier(path string) (notifier, error) {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("inotify: %w", err)
	}
	n := &inotify{path: path, file: os.NewFile(uintptr(fd), "inotify"), fd: fd, changed: make(chan struct{}, 1)}
	raw, err := n.file.SyscallConn()
	if err == nil {
		err = n.arm()
	}
	if err != nil {
		n.close()
		return nil, fmt.Errorf("inotify: %w", err)
	}
	go func() {
		for raw.Read(func(uintptr) bool { return n.drain() }) == nil {
			time.Sleep(readPause)
		}
	}()
	return n, nil
}

func (n *inotify) changes() <-chan struct{} { return n.changed }

func (n *inotify) state() fileState {
	n.drain()
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.latest
}

func (n *inotify) close() {
	n.mu.Lock()
	n.isClosed = true
	n.mu.Unlock()
	n.file.Close()
}

// arm walks the path as it is now. Each directory is watched before its entry is read, so no change is missed.
// It fails only if the file's own directory cannot be watched.
func (n *inotify) arm() error {
	old := n.names
	n.names = map[int][]string{}
	defer func() {
		for watch := range old {
			if n.names[watch] == nil {
				_, _ = unix.InotifyRmWatch(n.fd, uint32(watch)) // it goes by itself with its file
			}
		}
	}()

	// filepath.Abs would resolve ".." before links.
	path := n.path
	if !filepath.IsAbs(path) {
		cwd, err := unix.Getwd()
		if err != nil {
			return err
		}
		path = cwd + "/" + path
	}
	var err error
	at, ahead := "/", splitPath(path)
	for links := 0; len(ahead) > 0 && links <= maxLinks; {
		name, mask := ahead[0], uint32(nameEvents)
		ahead = ahead[1:]
		if len(ahead) == 0 {
			mask |= writeEvents
		}
		err = n.watch(at, name, mask)
		target, linkErr := os.Readlink(filepath.Join(at, name))
		if linkErr != nil {
			at = filepath.Join(at, name)
			continue
		}
		if filepath.IsAbs(target) {
			at = "/"
		}
		ahead, links = append(splitPath(target), ahead...), links+1
	}
	// A file mounted alone into a container reports to no directory that is visible there.
	_ = n.watch(at, "", writeEvents)
	return err
}

func splitPath(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

func (n *inotify) watch(path, name string, mask uint32) error {
	watch, err := unix.InotifyAddWatch(n.fd, path, mask|unix.IN_MASK_ADD)
	if err == nil {
		n.names[watch] = append(n.names[watch], name)
	}
	return err
}

// drain takes in the events that are waiting, and reports whether there were any.
func (n *inotify) drain() (found bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var buffer [4096]byte
	for !n.isClosed {
		size, err := unix.Read(n.fd, buffer[:])
		if err != nil {
			break
		}
		found = true
		for events := buffer[:size]; len(events) > 0; {
			var event unix.InotifyEvent
			header, _ := binary.Decode(events, binary.NativeEndian, &event) // the kernel returns only whole events
			end := header + int(event.Len)
			n.take(event, string(bytes.TrimRight(events[header:end], "\x00")))
			events = events[end:]
		}
	}
	return found
}

func (n *inotify) take(event unix.InotifyEvent, name string) {
	switch {
	case event.Mask&unix.IN_Q_OVERFLOW != 0:
		n.latest = unknown
		_ = n.arm()
	case !slices.Contains(n.names[int(event.Wd)], name):
		return
	case event.Mask&unix.IN_MODIFY != 0:
		n.latest = writing
	case event.Mask&unix.IN_CLOSE_WRITE != 0:
		n.latest = closed
	case event.Mask&nameEvents != 0:
		n.latest = replaced
		if event.Mask&(unix.IN_CREATE|unix.IN_ISDIR) == unix.IN_CREATE|unix.IN_ISDIR {
			n.latest = unknown // a file may be under way in the new directory before that is watched
		}
		_ = n.arm() // a directory that is missing now is watched when its name comes back
	}
	trySend(n.changed)
}

// hasWriter asks the kernel, which refuses a read lease on a file that is open for writing. Only the
// file's owner may ask, so this adds to what inotify tells and cannot replace it.
func hasWriter(file *os.File) bool {
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return false
	}
	// A network file system refuses leases for reasons of its own.
	var fs unix.Statfs_t
	if unix.Fstatfs(int(file.Fd()), &fs) != nil || slices.Contains(networkFileSystems, uint32(fs.Type)) {
		return false
	}
	_, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK) // closing the file ends it anyway
	}
	return errors.Is(err, unix.EAGAIN)
}

var networkFileSystems = []uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}
