package mirror

import (
	"crypto/sha1" //nolint:gosec // Redis names a script by its SHA-1
	"encoding/hex"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
)

// The bounds of each of the two generations of remembered scripts.
const (
	maxScripts     = 4096
	maxScriptBytes = 8 << 20
)

var scriptLoad = command.Named("SCRIPT LOAD")[0]

type scriptID [sha1.Size]byte

// scripts remembers the scripts that clients have sent, so that a link can load each one before
// its first EVALSHA. The mirror may not have it otherwise: a client sends a script only until the
// primary knows it, and that one call may have been filtered out, or have come before the mirror's
// last restart.
type scripts struct {
	generation atomic.Uint64

	mu          sync.Mutex
	recent, old map[scriptID][]byte // requests that load them; a script in use moves back to recent
	recentBytes int
}

func (s *scripts) remember(body []byte) {
	id, request := scriptID(sha1.Sum(body)), resp.AppendCommand(nil, []byte("SCRIPT"), []byte("LOAD"), body) //nolint:gosec // as above
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.recent[id] == nil {
		s.keep(id, request)
	}
}

// loader returns the request that loads a script, or nil.
func (s *scripts) loader(id scriptID) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	request := s.recent[id]
	if request == nil {
		request = s.old[id]
		if request != nil {
			s.keep(id, request)
		}
	}
	return request
}

func (s *scripts) keep(id scriptID, request []byte) {
	if s.recent == nil || len(s.recent) >= maxScripts || s.recentBytes+len(request) > maxScriptBytes {
		s.old, s.recent, s.recentBytes = s.recent, map[scriptID][]byte{}, 0
		s.generation.Add(1)
	}
	s.recent[id] = request
	s.recentBytes += len(request)
}

// notedScripts spares a tap the SHA-1 and the lock for a script that it has
// already passed on in this generation.
type notedScripts struct {
	generation uint64
	hashes     map[uint64]bool
}

// noteScript remembers a script that the request carries, mirrored or not, or
// adds one that it names to t.prerequisites.
func (t *Tap) noteScript(spec *command.Spec, args [][]byte) {
	if (spec.Flags.Has(command.Script) || spec == scriptLoad) && len(args) > 2 {
		t.noteScriptArgument(spec, args)
	}
}

func (t *Tap) noteScriptArgument(spec *command.Spec, args [][]byte) {
	body := args[1]
	switch {
	case spec == scriptLoad:
		body = args[2]
	case !spec.ScriptSource():
		var id scriptID
		if len(args[1]) == hex.EncodedLen(len(id)) {
			if _, err := hex.Decode(id[:], args[1]); err == nil {
				t.prerequisites = append(t.prerequisites, prerequisite{isScript: true, script: id})
			}
		}
		return
	}
	if generation := t.mirror.scripts.generation.Load(); t.noted.hashes == nil || t.noted.generation != generation {
		t.noted = notedScripts{generation: generation, hashes: map[uint64]bool{}}
	}
	if hash := xxhash.Sum64(body); !t.noted.hashes[hash] && len(body) < maxScriptBytes {
		t.noted.hashes[hash] = true
		t.mirror.scripts.remember(body)
	}
}
