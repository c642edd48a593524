package purge

import (
	"context"
	"fmt"
	"io"

	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/tools/keyspace"
	"github.com/respguard/respguard/internal/tools/listing"
)

// NewTrimPlan looks up the targets, and finds those that trim would shorten.
func NewTrimPlan(ctx context.Context, servers *keyspace.Servers, targets []Target, trim Trim) (*Plan, error) {
	plan := &Plan{trim: &trim}
	if err := plan.lookUp(ctx, servers, targets); err != nil {
		return nil, err
	}
	found := plan.Items
	plan.Items = nil
	for _, item := range found {
		name := describe(item.DB, string(item.Key))
		refusal, note := trim.refusal(item.Type), ""
		if refusal == "" && item.Type == "stream" {
			var err error
			refusal, note, err = newRemoval(servers, &item).planStream(ctx, &trim)
			if resp.IsReply(err) {
				refusal = keyname.Printable(err.Error())
			} else if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
		}
		switch {
		case refusal != "":
			plan.Refused = append(plan.Refused, fmt.Sprintf("%s is a %v; %s", name, listing.Key(item.Type), refusal))
		case item.Elements <= trim.Keep:
			plan.Skipped = append(plan.Skipped, fmt.Sprintf("%s has only %s", name, listing.Count(item.Elements, "element")))
		default:
			item.note = note
			plan.Items = append(plan.Items, item)
		}
	}
	return plan, nil
}

func (p *Plan) writeTrimNotes(w io.Writer) {
	hasList := false
	for _, item := range p.Items {
		hasList = hasList || item.Type == "list"
		if item.note != "" {
			fmt.Fprintf(w, "In %s, %s.\n", describe(item.DB, string(item.Key)), item.note)
		}
	}
	if hasList && p.trim.End == Tail && p.trim.Keep > 0 {
		fmt.Fprintln(w, "A list that is filled with LPUSH has its newest elements at the head: --keep-end head keeps those.")
	}
}
