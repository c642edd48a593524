package config

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"time"
)

// maxFileSize holds some 30,000 exemptions.
const maxFileSize = 4 * MiB

// snapshot is the config file as it was at one moment.
type snapshot struct {
	content []byte
	info    os.FileInfo // nil if err is not
	err     error
	// open says that some process had the file open for writing. False is no proof: see hasWriter.
	open bool
}

func readSnapshot(path string) snapshot {
	file, err := os.Open(path)
	if err != nil {
		return snapshot{err: err}
	}
	defer file.Close()
	open := hasWriter(file)
	content, err := io.ReadAll(io.LimitReader(file, int64(maxFileSize)+1))
	if err != nil {
		return snapshot{err: err}
	}
	if len(content) > int(maxFileSize) {
		return snapshot{err: fmt.Errorf("%s is larger than %v", path, maxFileSize)}
	}
	info, err := file.Stat()
	return snapshot{content: content, info: info, err: err, open: open}
}

// readWhenFinished is readSnapshot for start-up, where no old policy can stand in: it waits for a write
// in progress to end, or to pause for longer than a live writer would.
func readWhenFinished(path string, delays reloadDelays) snapshot {
	file := readSnapshot(path)
	for since := time.Now(); file.isRegular(); {
		justEmptied := len(file.content) == 0 && time.Since(file.info.ModTime()).Abs() < delays.written
		if !file.open && !justEmptied || time.Since(since) > delays.cutShort {
			break
		}
		time.Sleep(delays.replaced)
		previous := file
		file = readSnapshot(path)
		if !file.sameAs(previous) {
			since = time.Now()
		}
	}
	return file
}

// isRegular is false for a pipe, as in --config /dev/stdin, which can be read only once.
func (s snapshot) isRegular() bool { return s.info != nil && s.info.Mode().IsRegular() }

func (s snapshot) sameAs(other snapshot) bool {
	if s.err != nil || other.err != nil {
		return s.err != nil && other.err != nil && s.err.Error() == other.err.Error()
	}
	return bytes.Equal(s.content, other.content)
}

// looksCutShort reports whether s may be the first part of a new edition of old: it is the start
// of old, has fewer lines, or stops in mid-line where old did not.
func (s snapshot) looksCutShort(old snapshot) bool {
	newline := []byte{'\n'}
	return bytes.HasPrefix(old.content, s.content) ||
		bytes.Count(s.content, newline) < bytes.Count(old.content, newline) ||
		bytes.HasSuffix(old.content, newline) && !bytes.HasSuffix(s.content, newline)
}
