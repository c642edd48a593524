package resp

import (
	"errors"
	"slices"
	"strings"
)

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
	{"err auth ", NotLoggedIn}, // a password was given to a server that has none
	{"err protocol error: unauthenticated", NotLoggedIn},
	{"err unknown command", UnknownCommand}, {"err unknown subcommand", UnknownCommand},
	{"err wrong number of arguments", WrongArity},
	{"loading", Loading}, {"busy ", Busy}, {"tryagain", TryAgain},
	{"err max number of clients", ServerFull}, {"denied", ProtectedMode},
}

var (
	// Managed services turn commands off, each in its own words.
	turnedOffPhrases = []string{"unsupported command", "disabled command", "not support", "not allowed", "support disabled"}
	// Redis uses the same phrases for a command that it has, but will not run at this moment or in this form.
	circumstancePhrases = []string{"multi", "transaction", "script", "cluster mode", "syntax error", "enable-"}
)

// KindOfError reads the text of an error reply, with or without its "-" and CRLF.
func KindOfError[T string | []byte](text T) ErrorKind {
	const enough = 512 // the rest can only be a quoted argument
	words := strings.ToLower(strings.Trim(string(text[:min(len(text), enough)]), "-\r\n"))
	for _, known := range errorPrefixes {
		if strings.HasPrefix(words, known.prefix) {
			return known.kind
		}
	}
	has := func(phrase string) bool { return strings.Contains(words, phrase) }
	switch code, _, _ := strings.Cut(words, " "); {
	case code == "noperm" && has("permissions to access"): // first, since the key that it quotes may hold any words
		return KeyDenied
	case code == "noperm" && (has("permissions to run") || strings.HasSuffix(words, "command")):
		return CommandDenied
	case code == "noperm":
		return KeyDenied
	case strings.HasPrefix(words, "err command") && strings.HasSuffix(words, "not found"): // from ACL DRYRUN
		return UnknownCommand
	case code == "err" && slices.ContainsFunc(turnedOffPhrases, has) && !slices.ContainsFunc(circumstancePhrases, has):
		return UnknownCommand
	}
	return OtherError
}

// replyError is how go-redis marks an error that a server has sent.
type replyError interface {
	error
	RedisError()
}

// IsReply reports whether an error from go-redis is a server's answer, not a failure to get one.
func IsReply(err error) bool {
	_, ok := errors.AsType[replyError](err)
	return ok
}

// KindOf is KindOfError for an error from go-redis. A failure to get an answer is an OtherError.
func KindOf(err error) ErrorKind {
	if err == nil {
		return NoError
	}
	if reply, ok := errors.AsType[replyError](err); ok {
		return KindOfError(reply.Error())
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

// Forbidden reports whether this user cannot run the command on this key, whatever it holds.
func (k ErrorKind) Forbidden() bool { return k == UnknownCommand || k.Denied() }

// Rejected reports whether Redis turned the command down by the time it had
// checked the ACL, and so before it looked at any data.
func (k ErrorKind) Rejected() bool {
	return k == NotLoggedIn || k == UnknownCommand || k == WrongArity || k.Denied()
}

// Temporary reports whether the same command may succeed a moment later.
func (k ErrorKind) Temporary() bool {
	return k == Loading || k == Busy || k == TryAgain || k == ServerFull
}
