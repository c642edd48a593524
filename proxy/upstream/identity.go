package upstream

import (
	"strconv"
	"strings"

	"github.com/respguard/respguard/internal/redis/resp"
)

// LoginKind says how a connection came to be, or not to be, logged in.
type LoginKind uint8

const (
	// Anonymous is the default user of a server that asks for no password.
	Anonymous LoginKind = iota
	// Authenticated has sent AUTH.
	Authenticated
	// LoggedOut has not sent the AUTH that the server asks for.
	LoggedOut
	// Verifier is for a link that only checks passwords, by sending the AUTH of one client after
	// another.
	Verifier
)

// DefaultUser is the user of a client that has named none.
const DefaultUser = "default"

// Login includes the password, so that no client joins a link by user name alone.
type Login struct {
	Kind           LoginKind
	User, Password string
}

// Identity is the connection state that clients must agree on to share a link.
type Identity struct {
	Login
	DB       int
	Protocol int
	NoTouch  bool // CLIENT NO-TOUCH
}

// NewIdentity is the state of a new connection that has this login.
func NewIdentity(kind LoginKind) Identity {
	return Identity{Kind: kind, User: DefaultUser, Protocol: 2}
}

// Server is what a link's reply to HELLO said about the server.
type Server struct {
	// ClientID is the link's id on the server, or 0.
	ClientID     int64
	Major, Minor int
	Primary      bool
	Mode         string
}

// AtLeast compares the server's version.
func (s Server) AtLeast(major, minor int) bool {
	return s.Major > major || s.Major == major && s.Minor >= minor
}

func parseServer(hello resp.Value) Server {
	s := Server{
		ClientID: hello.Field("id").Int,
		Primary:  string(hello.Field("role").Text) == "master",
		Mode:     string(hello.Field("mode").Text),
	}
	major, rest, _ := strings.Cut(string(hello.Field("version").Text), ".")
	minor, _, _ := strings.Cut(rest, ".")
	s.Major, _ = strconv.Atoi(major)
	s.Minor, _ = strconv.Atoi(minor)
	return s
}
