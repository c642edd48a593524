package purge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"

	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/redis/keysize"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/tools/keyspace"
	"github.com/respguard/respguard/internal/tools/listing"
)

const (
	// DefaultRate is in elements a second.
	DefaultRate = 200_000
	// A batch holds at most maxBatch elements and about maxBatchBytes, so that
	// it takes Redis a fraction of a millisecond.
	maxBatch      = 250
	maxBatchBytes = 256 << 10
	// quickDelBytes is the most that DEL may free of a value that cannot be taken apart.
	quickDelBytes = 1 << 20
)

var (
	errGone          = errors.New("it was already gone")
	errIndivisible   = errors.New("its type cannot be taken apart, and DEL could stall the server: allow UNLINK")
	errTombstoneBusy = errors.New("its tombstone is still in use, by another purge or one that failed")
)

// Options say how to remove.
type Options struct {
	Gradual  bool
	Rate     int       // elements a second, when gradual; 0 for no pause between batches
	Log      io.Writer // gets a line for each key
	Progress io.Writer
}

// Run carries out the plan, and logs how far it came. A key that the server will not give up
// does not stop the others; a lost connection does, and nothing is sent twice.
func (p *Plan) Run(ctx context.Context, servers *keyspace.Servers, options Options) (done int64, err error) {
	act, past := (*removal).remove, "Removed"
	if p.trim != nil {
		act, past = func(r *removal, ctx context.Context) (string, error) { return r.trim(ctx, p.trim) }, "Trimmed"
	}
	defer func() {
		fmt.Fprintf(options.Log, "%s %d of %s.\n", past, done, listing.Count(int64(len(p.Items)), "key"))
	}()

	limiter := keyspace.Pace(options.Rate, maxBatch)
	var failed int64
	for i := range p.Items {
		r := newRemoval(servers, &p.Items[i])
		r.Options, r.limiter = options, limiter
		name := describe(r.item.DB, r.key)
		how, err := act(r, ctx)
		switch {
		case err == nil:
			done++
			fmt.Fprintf(options.Log, "%s %s %s.\n", past, name, how)
		case errors.Is(err, errGone):
			fmt.Fprintf(options.Log, "Skipped %s: %v.\n", name, err)
		case resp.IsReply(err) || errors.Is(err, errIndivisible) || errors.Is(err, errTombstoneBusy) || errors.Is(err, errUnacked):
			failed++
			fmt.Fprintf(options.Log, "Could not %s %s: %s\n", p.Verb(), name, keyname.Printable(err.Error()))
		default:
			return done, fmt.Errorf("%s: %w", name, err)
		}
	}
	if failed > 0 {
		return done, fmt.Errorf("%s could not be %s", listing.Count(failed, "key"), strings.ToLower(past))
	}
	return done, nil
}

// removal is the work on one item.
type removal struct {
	Options
	item     *Item
	send     keysize.Sender
	limiter  *rate.Limiter
	progress *listing.Progress
	key      string // the name that it has now
	batch    int
}

func newRemoval(servers *keyspace.Servers, item *Item) *removal {
	return &removal{item: item, send: servers.Primaries(item.DB), key: string(item.Key)}
}

func (r *removal) remove(ctx context.Context) (how string, err error) {
	method, divisible := methods[r.item.Type]
	if !r.Gradual || !divisible {
		if err := r.removeWith(ctx, "UNLINK"); !resp.KindOf(err).Forbidden() {
			return "with UNLINK", err
		}
	}
	if divisible {
		return "in batches", r.removeGradually(ctx, method)
	}
	// A string is one allocation, which UNLINK too would free on the spot.
	if r.item.Type != "string" && (r.item.Bytes == 0 || r.item.Bytes > quickDelBytes) {
		return "", errIndivisible
	}
	return "with DEL", r.removeWith(ctx, "DEL")
}

func (r *removal) removeWith(ctx context.Context, command string) error {
	count, err := r.do(ctx, command, r.key).Int()
	if err == nil && count == 0 {
		return errGone
	}
	return err
}

func (r *removal) removeGradually(ctx context.Context, m method) error {
	if !r.item.Leftover {
		if err := r.renameToTombstone(ctx, m); err != nil {
			return err
		}
	}
	// If it expired half way, Redis would free the rest at once.
	if err := r.try(ctx, "PERSIST", r.key); err != nil {
		return r.unfinished(err)
	}

	// The key may have been replaced between the plan and the rename.
	kind, err := r.do(ctx, "TYPE", r.key).Text()
	if err != nil {
		return r.unfinished(err)
	}
	if kind != r.item.Type && kind != "none" {
		r.item.Type, r.item.Leftover = kind, true
		_, err := r.remove(ctx)
		return err
	}

	r.start("removing", r.item.Elements)
	defer r.progress.Close()
	if err := m.drain(ctx, r); err != nil {
		return r.unfinished(err)
	}
	return nil
}

// start sizes the batches, and opens a progress bar that the caller closes.
func (r *removal) start(label string, elements int64) {
	r.batch = r.limiter.Burst()
	if mean := r.item.Bytes / max(r.item.Elements, 1); mean > 0 {
		r.batch = min(r.batch, int(max(maxBatchBytes/mean, 1)))
	}
	r.progress = listing.NewProgress(r.Progress, label, "elements", elements)
}

func (r *removal) unfinished(err error) error {
	return fmt.Errorf("%w; what is left is in %s, which the next purge finishes", err, r.key)
}

// renameToTombstone renames the key: from then on readers see none of it, and writers start a new one.
func (r *removal) renameToTombstone(ctx context.Context, m method) error {
	key, tombstone := r.key, Tombstone(r.key)
	// Test the permissions first, on a name that is never used, so that a refusal
	// cannot leave the key renamed but not removed.
	for _, commands := range m.testCommands {
		if err := r.checkPermission(ctx, commands, tombstone+":rehearsal"); err != nil {
			return err
		}
	}
	// Plain RENAME would free an earlier tombstone at once.
	renamed, err := r.do(ctx, "RENAMENX", key, tombstone).Bool()
	switch {
	case redis.HasErrorPrefix(err, "no such key"):
		return errGone
	case resp.KindOf(err) == resp.TryAgain:
		return fmt.Errorf("its slot is moving to another node: %w", err)
	case err != nil:
		return err
	case !renamed:
		return errTombstoneBusy
	}
	r.key = tombstone
	return nil
}

// checkPermission fails unless one of the commands is allowed.
func (r *removal) checkPermission(ctx context.Context, commands, key string) (refusal error) {
	for command := range strings.SplitSeq(commands, " or ") {
		var args []any
		for arg := range strings.FieldsSeq(command) {
			args = append(args, strings.ReplaceAll(arg, "$key", key))
		}
		switch err := r.do(ctx, args...).Err(); {
		case resp.KindOf(err).Forbidden():
			refusal = fmt.Errorf("removal in batches needs %s on keys named %s*: %w", args[0], tombstonePrefix, err)
		case resp.IsReply(err): // such as "no such key"
			return nil
		default:
			return err
		}
	}
	return refusal
}

// do runs one command on the key's server. Once sent, it is waited for even
// after an interrupt, so that the outcome is known.
func (r *removal) do(ctx context.Context, args ...any) *redis.Cmd {
	cmd := redis.NewCmd(ctx, args...)
	r.run(ctx, cmd)
	return cmd
}

// try runs a command that the removal can do without.
func (r *removal) try(ctx context.Context, args ...any) error {
	if err := r.do(ctx, args...).Err(); !resp.IsReply(err) {
		return err
	}
	return nil
}

func (r *removal) run(ctx context.Context, cmd redis.Cmder) {
	err := ctx.Err()
	if err == nil {
		err = r.send(context.WithoutCancel(ctx), []keysize.Request{{Key: r.key, Cmd: cmd}})
	}
	if err != nil {
		cmd.SetErr(err)
	}
}

// pace waits until n more elements may go.
func (r *removal) pace(ctx context.Context, n int) error {
	r.progress.Add(int64(n))
	for ; n > 0; n -= r.limiter.Burst() {
		if err := r.limiter.WaitN(ctx, min(n, r.limiter.Burst())); err != nil {
			return err
		}
	}
	return nil
}
