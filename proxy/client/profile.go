// Package client describes one client as logs and CLIENT LIST show it.
package client

import (
	"slices"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/proxy/transport"
)

// FirstID is where the ids that the proxy gives its clients start. Redis
// counts up from 1 and never gets there, so the two kinds cannot be confused.
const FirstID = 1 << 50

// maxLabelBytes is how much of a library's name or version is kept, and of a client's name is logged.
const maxLabelBytes = 256

// Profile is a client's id, address, names and last activity. Redis cannot keep
// these for a client that shares a link.
type Profile struct {
	id   uint64
	conn transport.Conn
	addr string // filled in when it is first needed

	name, library, version string

	opened, active time.Time
	lastCommand    *command.Spec
}

// NewProfile describes a client that has just connected.
func NewProfile(id uint64, conn transport.Conn, now time.Time) Profile {
	return Profile{id: id, conn: conn, opened: now, active: now}
}

// ID is the id that the proxy has given the client.
func (p *Profile) ID() uint64 { return p.id }

// Conn is the client's socket.
func (p *Profile) Conn() transport.Conn { return p.conn }

// Addr is the client's address as Redis would write it.
func (p *Profile) Addr() string {
	if p.addr != "" {
		return p.addr
	}
	if peer := p.conn.Peer(); peer.IsValid() {
		p.addr = peer.String()
	} else {
		p.addr = p.conn.Local() + ":0"
	}
	return p.addr
}

// Name is what the client has called itself, or "".
func (p *Profile) Name() string { return p.name }

// ShortName is as much of Name as is logged.
func (p *Profile) ShortName() string { return Shorten(p.name) }

// Library is the name and version of the client's library, as far as it has told them.
func (p *Profile) Library() (name, version string) { return p.library, p.version }

// SetName follows a name that Redis has accepted.
func (p *Profile) SetName(name string) { p.name = name }

// SetLibraryName follows CLIENT SETINFO LIB-NAME.
func (p *Profile) SetLibraryName(name string) { p.library = Shorten(name) }

// SetLibraryVersion follows CLIENT SETINFO LIB-VER.
func (p *Profile) SetLibraryVersion(version string) { p.version = Shorten(version) }

// Opened is when the client connected.
func (p *Profile) Opened() time.Time { return p.opened }

// Active is when the client last sent anything.
func (p *Profile) Active() time.Time { return p.active }

// NoteActivity records that the client has sent something.
func (p *Profile) NoteActivity(now time.Time) { p.active = now }

// LastCommand is the command last looked at, or nil.
func (p *Profile) LastCommand() *command.Spec { return p.lastCommand }

// NoteCommand records the command that is being looked at.
func (p *Profile) NoteCommand(spec *command.Spec) { p.lastCommand = spec }

// Shorten cuts a label to the length that the proxy keeps.
func Shorten(label string) string { return label[:min(len(label), maxLabelBytes)] }

// IsValidName reports whether Redis accepts a name: it must be printable ASCII with no space.
func IsValidName(name []byte) bool {
	return !slices.ContainsFunc(name, func(c byte) bool { return c < '!' || c > '~' })
}
