package resp

import "strings"

// ErrorKind is what an error reply means to the proxy. Servers word them
// differently, and this is the one place that knows how.
type ErrorKind uint8

// The kinds of error.
const (
	NoError ErrorKind = iota
	OtherError
	NotLoggedIn    // no password has been given, or a wrong one
	UnknownCommand // the server lacks the command or subcommand, or a managed service has turned it off
	WrongArity
	CommandDenied // the user's ACL forbids the command
	KeyDenied     // it allows the command, but not on this key, channel or database
	Loading
	Busy     // a script is running
	TryAgain // the keys are on both sides of a migration
	ServerFull
	ProtectedMode
)

var errorPrefixes = []struct {
	prefix string
	kind   ErrorKind
}{
	{"noauth", NotLoggedIn}, {"wrongpass", NotLoggedIn},
	{"err unknown command", UnknownCommand}, {"err unknown subcommand", UnknownCommand},
	{"err wrong number of arguments", WrongArity},
	{"loading", Loading}, {"busy ", Busy}, {"tryagain", TryAgain},
	{"err max number of clients", ServerFull}, {"denied", ProtectedMode},
}

// KindOfError reads the text of an error reply, with or without its "-".
func KindOfError[T string | []byte](text T) ErrorKind {
	const enough = 512 // the rest can only be a quoted argument
	words := strings.ToLower(strings.TrimPrefix(string(text[:min(len(text), enough)]), "-"))
	for _, known := range errorPrefixes {
		if strings.HasPrefix(words, known.prefix) {
			return known.kind
		}
	}
	switch {
	case strings.HasPrefix(words, "noperm") && strings.Contains(words, "permissions to run"):
		return CommandDenied
	case strings.HasPrefix(words, "noperm"):
		return KeyDenied
	}
	return OtherError
}

// ErrorKind is KindOfError for a reply, which may be no error.
func (v Value) ErrorKind() ErrorKind {
	if !v.IsError() {
		return NoError
	}
	return KindOfError(v.Text)
}

// Unavailable reports whether this user cannot run the command on any key.
func (k ErrorKind) Unavailable() bool { return k == UnknownCommand || k == CommandDenied }

// Denied reports whether the user's ACL is the cause.
func (k ErrorKind) Denied() bool { return k == CommandDenied || k == KeyDenied }

// Rejected reports whether Redis turned the command down by the time it had
// checked the ACL, and so before it looked at any data.
func (k ErrorKind) Rejected() bool {
	return k == NotLoggedIn || k == UnknownCommand || k == WrongArity || k.Denied()
}

// Temporary reports whether the same command may succeed a moment later.
func (k ErrorKind) Temporary() bool {
	return k == Loading || k == Busy || k == TryAgain || k == ServerFull
}
