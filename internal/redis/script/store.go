package script

import (
	"bytes"
	"hash/maphash"
	"sync"
	"sync/atomic"
)

// The bounds of a Store.
const (
	MaxStored      = 8192
	MaxStoredBytes = 32 << 20
	// MaxStoredText is the longest script that a Store keeps.
	MaxStoredText = 8 << 20
)

var textSeed = maphash.MakeSeed()

// Store remembers scripts for the whole process. When it is full, it forgets the oldest that have
// not been looked up lately. It is safe for concurrent use, look-ups take no lock, and the zero
// value is ready.
type Store struct {
	byID    sync.Map      // ID to *entry
	byText  sync.Map      // the text's hash to *entry
	version atomic.Uint64 // changes after each change to the maps

	mu    sync.Mutex // held to change anything
	queue []*entry   // the next to be forgotten is first
	bytes int
}

type entry struct {
	script atomic.Pointer[Script]
	used   atomic.Bool // it has been looked up since it last joined the queue
	hash   uint64
}

// Add keeps a script, unless its text is longer than MaxStoredText. A parsed script takes the place
// of the same one unparsed. Other scripts can push it out at any time, so a caller that needs it
// now should use its own pointer.
func (s *Store) Add(script *Script) {
	if len(script.Text) > MaxStoredText {
		return
	}
	hash := maphash.Bytes(textSeed, script.Text)
	s.mu.Lock()
	defer s.mu.Unlock()
	if found, ok := s.byID.Load(script.ID); ok {
		e := found.(*entry)
		known := e.use()
		if known.Parsed || !script.Parsed {
			return
		}
		e.script.Store(script)
		s.bytes += script.size() - known.size()
		s.makeRoom(0, 0)
	} else {
		s.makeRoom(1, script.size())
		e := &entry{hash: hash}
		e.script.Store(script)
		s.byID.Store(script.ID, e)
		s.byText.Store(hash, e)
		s.queue, s.bytes = append(s.queue, e), s.bytes+script.size()
	}
	s.version.Add(1)
}

func (s *Store) makeRoom(count, size int) {
	// Look-ups go on meanwhile, so the second chances are counted.
	chances := len(s.queue)
	for len(s.queue) > 0 && (len(s.queue)+count > MaxStored || s.bytes+size > MaxStoredBytes) {
		e := s.queue[0]
		s.queue[0], s.queue = nil, s.queue[1:]
		used := e.used.Swap(false)
		if used && chances > 0 {
			s.queue, chances = append(s.queue, e), chances-1
			continue
		}
		script := e.script.Load()
		s.byID.Delete(script.ID)
		s.byText.CompareAndDelete(e.hash, e)
		s.bytes -= script.size()
	}
}

// Find returns a script, which may not be Parsed, or nil.
func (s *Store) Find(id ID) *Script {
	if found, ok := s.byID.Load(id); ok {
		return found.(*entry).use()
	}
	return nil
}

func (s *Store) findText(text []byte) *Script {
	if len(text) > MaxStoredText {
		return nil
	}
	if found, ok := s.byText.Load(maphash.Bytes(textSeed, text)); ok {
		if script := found.(*entry).use(); bytes.Equal(script.Text, text) {
			return script
		}
	}
	return nil
}

// Remember keeps a copy of text without parsing it, for a caller that will need only the text. If
// the script is there already, it takes no lock, no allocation and no SHA-1.
func (s *Store) Remember(text []byte) {
	if len(text) <= MaxStoredText && s.findText(text) == nil {
		s.Add(unparsed(text))
	}
}

// Parse adds the script with that text, unless it is there already and parsed. Like the function
// Parse, it can take milliseconds.
func (s *Store) Parse(text []byte) {
	if ifParsed(s.findText(text)) == nil {
		s.Add(Parse(text))
	}
}

func (e *entry) use() *Script {
	if !e.used.Load() { // a needless write would make the loops contend for the entry
		e.used.Store(true)
	}
	return e.script.Load()
}
