package purge

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/tools/listing"
)

// End is one end of a key whose elements have an order.
type End string

// The ends.
const (
	Tail End = "tail" // a list's right end, the highest scores, the newest entries
	Head End = "head" // a list's left end, the lowest scores
)

// Set implements pflag.Value.
func (e *End) Set(text string) error {
	if End(text) != Head && End(text) != Tail {
		return errors.New("want head or tail")
	}
	*e = End(text)
	return nil
}

func (e *End) String() string { return string(*e) }

// Type implements pflag.Value.
func (*End) Type() string { return "end" }

// Trim says which elements of each key stay.
type Trim struct {
	Keep int64 // how many, unless OlderThan is set
	End  End   // at which end

	// For streams.
	OlderThan   time.Duration // if set, the entries that are at most this old stay
	DropUnacked bool          // an entry goes even if a consumer group has yet to read or acknowledge it
}

// refusal says why a key of this type cannot be trimmed, or returns "".
func (t *Trim) refusal(kind string) string {
	switch {
	case kind == "stream" && t.End == Head:
		return "Redis can trim only its oldest entries: leave out --keep-end"
	case kind == "stream":
		return ""
	case t.OlderThan > 0:
		return "--older-than takes only streams, whose entries carry a time"
	case kind == "list" || kind == "zset":
		return ""
	case kind == "hash" || kind == "set":
		return "its elements have no order: --keep takes lists, sorted sets and streams"
	}
	return "--keep takes only lists, sorted sets and streams"
}

// kept says which of a key's elements stay.
func (t *Trim) kept(item *Item) string {
	switch {
	case t.OlderThan > 0:
		return "the entries from " + item.cutoff.UTC().Format(time.RFC3339) + " on"
	case t.Keep == 0:
		return "nothing"
	case item.Type == "stream":
		return "the newest " + listing.Count(t.Keep, "entry")
	case item.Type == "zset" && t.End == Head:
		return "the " + listing.Count(t.Keep, "member") + " of lowest score"
	case item.Type == "zset":
		return "the " + listing.Count(t.Keep, "member") + " of highest score"
	case t.End == Head:
		return "the " + listing.Count(t.Keep, "element") + " at the head, where LPUSH adds"
	}
	return "the " + listing.Count(t.Keep, "element") + " at the tail, where RPUSH adds"
}

// trim removes elements from the key where it is, so that it stays in use and keeps its TTL.
func (r *removal) trim(ctx context.Context, t *Trim) (outcome string, err error) {
	length, err := r.length(ctx)
	if err != nil {
		return "", err
	}
	// It ends after this many even if writers add faster than it removes.
	excess := max(length-t.Keep, 0)
	if t.OlderThan > 0 {
		r.start("trimming", 0)
	} else {
		r.start("trimming", excess)
	}
	defer r.progress.Close()

	step := r.trimByPosition
	if r.item.Type == "stream" {
		step = r.trimStream
	}
	var removed int64
	for more := true; more && removed < excess; {
		count := min(int64(r.batch), excess-removed)
		if err := r.pace(ctx, int(count)); err != nil {
			return "", err
		}
		n, err := step(ctx, t, count)
		if removed += n; err != nil {
			return "", fmt.Errorf("stopped after %s: %w", listing.Count(removed, "element"), err)
		}
		more = n > 0
	}
	length, err = r.length(ctx)
	return fmt.Sprintf("by %s, to %s", listing.Count(removed, "element"), listing.Count(length, "element")), err
}

func (r *removal) length(ctx context.Context) (int64, error) {
	return r.do(ctx, command.ParseType([]byte(r.item.Type)).LengthCommand(), r.key).Int64()
}

// trimByPosition removes about count elements of a list or a sorted set, and returns how many.
// Its command counts from the end that stays, so whatever other clients have done since the
// length was read, it cannot take one of the t.Keep elements there.
func (r *removal) trimByPosition(ctx context.Context, t *Trim, count int64) (int64, error) {
	length, err := r.length(ctx)
	if err != nil || length <= t.Keep {
		return 0, err
	}
	stay := max(length-count, t.Keep)
	switch {
	case r.item.Type == "zset" && t.End == Head:
		return r.do(ctx, "ZREMRANGEBYRANK", r.key, stay, -1).Int64()
	case r.item.Type == "zset":
		return r.do(ctx, "ZREMRANGEBYRANK", r.key, 0, -stay-1).Int64()
	}
	first, last := -stay, int64(-1)
	if stay == 0 {
		first, last = 1, 0 // an empty range
	} else if t.End == Head {
		first, last = 0, stay-1
	}
	if err := r.do(ctx, "LTRIM", r.key, first, last).Err(); err != nil {
		return 0, err
	}
	return length - stay, nil // LTRIM does not tell
}
