package mirror

import (
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/redis/script"
)

// noteScript remembers a script that the request carries, mirrored or not, or
// adds one that it names to t.prerequisites.
func (t *Tap) noteScript(spec *command.Spec, args [][]byte) {
	switch word, form := spec.ScriptIn(args); form {
	case command.ScriptText:
		t.mirror.scripts.Remember(word)
	case command.ScriptSHA:
		if id, ok := script.ParseID(word); ok {
			t.prerequisites = append(t.prerequisites, prerequisite{isScript: true, script: id})
		}
	}
}

// load sends a script before the link's first EVALSHA of it. The mirror may not have it otherwise:
// a client sends a script only until the primary knows it, and that one call may have been filtered
// out, or have come before the mirror's last restart.
func (l *link) load(id script.ID) {
	// Looking it up each time keeps a script that is in use from being forgotten.
	if s := l.mirror.scripts.Find(id); s != nil && !l.loaded[id] {
		l.loaded[id] = true
		l.out = resp.AppendCommand(l.out, []byte("SCRIPT"), []byte("LOAD"), s.Text)
		l.pending.ids = append(l.pending.ids, idLoadScript)
	}
}
