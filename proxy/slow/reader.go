package slow

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/proxy/upstream"
)

const (
	// readTimeout is long, since a read waits behind the stall that it asks about.
	readTimeout = 30 * time.Second
	// deniedPause is how long a command that Redis has denied is not sent again as that user.
	deniedPause = time.Minute
	// maxDeniedLogins bounds the logins that are tried in vain within deniedPause.
	maxDeniedLogins = 8
)

// readSizes are how many entries are asked for, until one of them has been seen before.
var readSizes = [...]int{4, 128, 1024}

var errDenied = errors.New("not sent, since Redis denied it a moment ago")

// reader is the connection on which a node's goroutine asks its questions.
type reader struct {
	endpoint *topology.Endpoint
	at       topology.Node

	client *redis.Client // nil while closed
	detach func() bool
	login  upstream.Login

	// deniedLogins may not read SLOWLOG, and deniedCommands are the others that login may not run.
	// Each has the time at which it may be tried again.
	deniedLogins   map[upstream.Login]time.Time
	deniedCommands map[string]time.Time
	denial         error // Redis's latest

	// roundTrip is the shortest time that a command has taken, or 0.
	roundTrip time.Duration

	// last is the newest entry seen. While it is nil, the entries that ended after since are new.
	last  *entryID
	since time.Time
}

func (r *reader) close() {
	if r.client != nil {
		r.detach()
		_ = r.client.Close()
		r.client = nil
	}
}

// logIn makes the commands that follow run as login.
func (r *reader) logIn(ctx context.Context, login upstream.Login) {
	if login != r.login {
		r.close()
		r.login, r.deniedCommands = login, map[string]time.Time{}
	}
	if r.client != nil {
		return
	}
	endpoint := *r.endpoint
	endpoint.Address.Username, endpoint.Address.Password = login.User, login.Password
	client := endpoint.Client(r.at)
	r.client, r.detach = client, context.AfterFunc(ctx, func() { _ = client.Close() }) // which interrupts a read
}

func (r *reader) do(ctx context.Context, args ...any) (any, error) {
	began := time.Now()
	reply, err := r.client.Do(ctx, args...).Result()
	if took := time.Since(began); err == nil && (r.roundTrip == 0 || took < r.roundTrip) {
		r.roundTrip = took
	}
	return reply, err
}

// isDenial reports whether Redis has answered with an error that it would give again.
func isDenial(err error) bool { return resp.IsReply(err) && !resp.KindOf(err).Temporary() }

// optional runs a command that the rule can do without, and returns nil if that fails.
func (r *reader) optional(ctx context.Context, name string, args ...any) any {
	if time.Now().Before(r.deniedCommands[name]) {
		return nil
	}
	reply, err := r.do(ctx, append([]any{name}, args...)...)
	if isDenial(err) {
		r.deniedCommands[name] = time.Now().Add(deniedPause)
	}
	return reply
}

// ownLogin is that of the upstream address, which may have none.
func (r *reader) ownLogin() upstream.Login {
	if a := r.endpoint.Address; a.Password != "" {
		return upstream.Login{Kind: upstream.Authenticated, User: a.Username, Password: a.Password}
	}
	return upstream.NewIdentity(upstream.Anonymous).Login
}

// newEntries returns the entries that it has not returned before, oldest first. A proxy with no
// login of its own tries those of its waiting clients. The error is errDenied if none will do.
func (r *reader) newEntries(ctx context.Context, clients []upstream.Login) ([]*entry, error) {
	logins := []upstream.Login{r.ownLogin()}
	if logins[0].Kind == upstream.Anonymous {
		logins = append(logins, clients...)
	}
	if r.login.Kind == upstream.Authenticated { // the one that was tried last
		logins = slices.Insert(logins, 0, r.login)
	}
	now := time.Now()
	maps.DeleteFunc(r.deniedLogins, func(_ upstream.Login, until time.Time) bool { return now.After(until) })
	for _, login := range logins {
		if _, denied := r.deniedLogins[login]; denied || len(r.deniedLogins) >= maxDeniedLogins {
			continue
		}
		r.logIn(ctx, login)
		entries, err := r.read(ctx)
		if !isDenial(err) {
			return entries, err
		}
		r.deniedLogins[login], r.denial = now.Add(deniedPause), err
		r.close()
	}
	return nil, errDenied
}

func (r *reader) read(ctx context.Context) ([]*entry, error) {
	var entries []*entry
	var count int
	for _, size := range readSizes {
		reply, err := r.do(ctx, "SLOWLOG", "GET", size)
		if err != nil {
			return nil, err
		}
		entries = parseEntries(reply)
		count = r.countNew(entries)
		if count < size {
			break
		}
	}
	if r.last == nil { // those of the last second or so may still be the present calls'
		for _, e := range entries[count:] {
			e.mayBeOld = true
		}
		count, r.last = len(entries), &entryID{id: -1}
	}
	if len(entries) > 0 {
		r.last = new(entries[0].entryID)
	}
	slices.Reverse(entries[:count])
	return entries[:count], nil
}

// skipUntil says that the entries up to that time are not new.
func (r *reader) skipUntil(t time.Time) { r.last, r.since = nil, t }

// countNew says how many of the entries, which come newest first, have not been seen.
func (r *reader) countNew(entries []*entry) int {
	newFrom := r.since.Unix() + 1
	if r.last != nil {
		i := slices.IndexFunc(entries, func(e *entry) bool { return e.id <= r.last.id })
		switch {
		case i < 0: // SLOWLOG RESET leaves the ids running
			return len(entries)
		case entries[i].entryID == *r.last:
			return i
		}
		newFrom = r.since.Unix() // the server has restarted, or another has taken its address
	}
	if i := slices.IndexFunc(entries, func(e *entry) bool { return e.unixTime < newFrom }); i >= 0 {
		return i
	}
	return len(entries)
}

// addresses returns the addresses by which Redis knows the connections with these ids.
func (r *reader) addresses(ctx context.Context, ids []int64) map[int64]string {
	args := []any{"LIST", "ID"}
	for _, id := range ids {
		args = append(args, id)
	}
	list, _ := r.optional(ctx, "CLIENT", args...).(string)
	found := map[int64]string{}
	for line := range strings.Lines(list) {
		fields := fieldsOf(line, " ")
		if id, err := strconv.ParseInt(fields["id"], 10, 64); err == nil {
			found[id] = fields["addr"]
		}
	}
	return found
}

// fieldsOf reads a list of name=value, as in CLIENT LIST and INFO.
func fieldsOf(line, separator string) map[string]string {
	fields := map[string]string{}
	for field := range strings.SplitSeq(strings.TrimSpace(line), separator) {
		name, value, _ := strings.Cut(field, "=")
		fields[name] = value
	}
	return fields
}

// hidingSetting returns a setting of Redis that keeps commands of this duration out of SLOWLOG, if any.
func (r *reader) hidingSetting(ctx context.Context, duration time.Duration) (name, value string) {
	pairs, _ := r.optional(ctx, "CONFIG", "GET", "slowlog-*").([]any)
	for pair := range slices.Chunk(pairs, 2) {
		name, _ = pair[0].(string)
		value, _ = pair[len(pair)-1].(string)
		n, _ := strconv.ParseInt(value, 10, 64)
		if name == "slowlog-max-len" && n == 0 || name == "slowlog-log-slower-than" && (n < 0 || n > duration.Microseconds()) {
			return name, value
		}
	}
	return "", ""
}
