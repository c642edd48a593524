package purge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/redis/keysize"
	"github.com/respguard/respguard/internal/tools/listing"
)

// earliestTimeID is September 2001 in milliseconds. A lower ID is a counter, or a time in seconds.
const earliestTimeID = 1e12

var errUnacked = errors.New("--drop-unacked removes such entries too")

// streamID is an entry's ID.
type streamID struct{ millis, sequence uint64 }

// parseStreamID gives the lowest ID for a malformed one. As a bound, that keeps everything.
func parseStreamID(text string) streamID {
	millisText, sequenceText, _ := strings.Cut(text, "-")
	millis, _ := strconv.ParseUint(millisText, 10, 64)
	sequence, _ := strconv.ParseUint(sequenceText, 10, 64)
	return streamID{millis, sequence}
}

func (id streamID) String() string { return fmt.Sprintf("%d-%d", id.millis, id.sequence) }

func (id streamID) compare(other streamID) int {
	return cmp.Or(cmp.Compare(id.millis, other.millis), cmp.Compare(id.sequence, other.sequence))
}

// next returns the following ID, or the highest one itself.
func (id streamID) next() streamID {
	switch {
	case id.sequence < math.MaxUint64:
		return streamID{id.millis, id.sequence + 1}
	case id.millis < math.MaxUint64:
		return streamID{id.millis + 1, 0}
	}
	return id
}

// trimStream removes up to count of the oldest entries, and returns how many. It trims by ID,
// so an entry that is added meanwhile is never among them.
func (r *removal) trimStream(ctx context.Context, t *Trim, count int64) (int64, error) {
	end := "+"
	if t.OlderThan > 0 {
		end = "(" + streamID{millis: uint64(r.item.cutoff.UnixMilli())}.String()
	}
	ids, err := column(r.do(ctx, "XRANGE", r.key, "-", end, "COUNT", count), 0)
	if err != nil {
		return 0, err
	}
	// The length is read second: if another client trims in between, this step then does less, not more.
	length, err := r.length(ctx)
	ids = ids[:min(int64(len(ids)), max(length-t.Keep, 0))]
	if err != nil || len(ids) == 0 {
		return 0, err
	}

	firstKept := parseStreamID(ids[len(ids)-1]).next()
	var held error
	if !t.DropUnacked {
		need, err := r.oldestNeed(ctx, parseStreamID(ids[0]))
		if err != nil {
			return 0, err
		}
		if need != nil && need.from.compare(firstKept) < 0 {
			firstKept, held = need.from, fmt.Errorf("%v; %w", need, errUnacked)
		}
	}
	removed, err := r.do(ctx, "XTRIM", r.key, "MINID", firstKept.String()).Int64()
	return removed, cmp.Or(err, held)
}

// groupNeed says from which ID on a consumer group still needs a stream's entries.
type groupNeed struct {
	group   string
	from    streamID
	pending bool // it has been given that entry, and has not acknowledged it
}

func (n *groupNeed) String() string {
	if n.pending {
		return fmt.Sprintf("group %v has not acknowledged entry %v", listing.Key(n.group), n.from)
	}
	return fmt.Sprintf("group %v has not read the entries from %v on", listing.Key(n.group), n.from)
}

// oldestNeed returns the need that reaches furthest back, or nil if the stream has no group.
// Pending entries before first, the stream's oldest entry, have been trimmed already and do not count.
func (r *removal) oldestNeed(ctx context.Context, first streamID) (*groupNeed, error) {
	// In this order, an entry that is delivered in between counts as unread.
	groups := redis.NewXInfoGroupsCmd(ctx, r.key)
	if r.run(ctx, groups); redis.HasErrorPrefix(groups.Err(), "no such key") {
		return nil, nil
	} else if groups.Err() != nil {
		return nil, fmt.Errorf("cannot tell what its consumer groups need: %w", groups.Err())
	}
	var needs []groupNeed
	var requests []keysize.Request
	oldestPending := map[string]*redis.Cmd{}
	for _, group := range groups.Val() {
		needs = append(needs, groupNeed{group: group.Name, from: parseStreamID(group.LastDeliveredID).next()})
		if group.Pending > 0 {
			oldestPending[group.Name] = redis.NewCmd(ctx, "XPENDING", r.key, group.Name, first.String(), "+", 1)
			requests = append(requests, keysize.Request{Key: r.key, Cmd: oldestPending[group.Name]})
		}
	}
	if err := r.send(ctx, requests); err != nil || len(needs) == 0 {
		return nil, err
	}
	for group, cmd := range oldestPending {
		ids, err := column(cmd, 0)
		if err != nil && !redis.HasErrorPrefix(err, "NOGROUP") {
			return nil, fmt.Errorf("cannot tell what its consumer groups need: %w", err)
		} else if len(ids) > 0 {
			needs = append(needs, groupNeed{group: group, from: parseStreamID(ids[0]), pending: true})
		}
	}
	return new(slices.MinFunc(needs, func(a, b groupNeed) int { return cmp.Or(a.from.compare(b.from), cmp.Compare(a.group, b.group)) })), nil
}

// planStream sets a stream's cutoff, so that the run removes no more than the plan has shown. It returns
// why the stream cannot be trimmed, or else a note if a consumer group may end the trim early.
func (r *removal) planStream(ctx context.Context, t *Trim) (refusal, note string, err error) {
	oldest, err := column(r.do(ctx, "XRANGE", r.key, "-", "+", "COUNT", 1), 0)
	if err != nil {
		return "", "", err
	}
	newest, err := column(r.do(ctx, "XREVRANGE", r.key, "+", "-", "COUNT", 1), 0)
	if err != nil {
		return "", "", err
	}
	isEmpty := len(oldest) == 0 || len(newest) == 0
	if t.OlderThan > 0 {
		if !isEmpty && parseStreamID(newest[0]).millis < earliestTimeID {
			return fmt.Sprintf("its IDs, such as %v, are not times in milliseconds: use --keep", parseStreamID(newest[0])), "", nil
		}
		now := redis.NewTimeCmd(ctx, "TIME")
		if r.run(ctx, now); now.Err() != nil {
			return "", "", fmt.Errorf("cannot read Redis's clock: %w", now.Err())
		}
		r.item.cutoff = time.UnixMilli(max(now.Val().Add(-t.OlderThan).UnixMilli(), 1))
	}
	if isEmpty || t.DropUnacked || r.item.Elements <= t.Keep {
		return "", "", nil
	}
	need, err := r.oldestNeed(ctx, parseStreamID(oldest[0]))
	if need == nil || need.from.compare(parseStreamID(newest[0])) > 0 || t.OlderThan > 0 && need.from.millis >= uint64(r.item.cutoff.UnixMilli()) {
		return "", "", err
	}
	return "", need.String() + ", so the trim goes no further than that", nil
}
