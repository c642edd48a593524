package listing

import (
	"bufio"
	"fmt"
	"io"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/respguard/respguard/internal/redis/keyname"
)

// shownExamples bounds the overview's lists of advice and of keys with no TTL.
const shownExamples = 10

// Count spells out an amount: "1 key", "1,200 keys".
func Count(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(n), noun, "")
}

// writeOverview prints the whole report for people. The verdict comes last,
// where a long list cannot push it off the screen.
func (r *Report) writeOverview(w io.Writer) error {
	out := bufio.NewWriter(w) // keeps its first error for Flush
	section := func(title string, s Section) {
		fmt.Fprintln(out, title)
		columns, rows := r.table(s, FormatTable)
		_ = writeText(out, columns, rows)
		fmt.Fprintln(out)
	}
	if r.Big.Keys > 0 {
		title := "Big keys, largest first"
		if top := int64(r.big.top); top > 0 && top < r.Big.Keys {
			title = fmt.Sprintf("The largest %s of %s", humanize.Comma(top), Count(r.Big.Keys, "big key"))
		}
		section(title, SectionKeys)
	}
	if r.Examined.Keys > 0 {
		section("All keys by type", SectionTypes)
		section("All keys by pattern", SectionPatterns)
		section("All keys by shard", SectionShards)
	}
	if len(r.Avalanches) > 0 {
		section("Many keys expire together: add a random offset to their TTLs", SectionAvalanches)
	}
	r.writeWithoutTTL(out)
	r.writeAdvice(out)
	r.writeVerdict(out)
	return out.Flush()
}

func (r *Report) writeWithoutTTL(out *bufio.Writer) {
	if r.NoTTL.Keys == 0 {
		return
	}
	fmt.Fprintf(out, "Big keys with no TTL: %s, %v\n", humanize.Comma(r.NoTTL.Keys), r.NoTTL.Bytes)
	var shown int64
	for key := range r.big.all {
		if key.TTL != NoTTL {
			continue
		}
		fmt.Fprintf(out, "  %v (db %d)\n", Key(key.Name), key.DB)
		shown++
		if shown == shownExamples {
			break
		}
	}
	if shown < r.NoTTL.Keys {
		fmt.Fprintf(out, "  and %s more\n", humanize.Comma(r.NoTTL.Keys-shown))
	}
	fmt.Fprintln(out)
}

// writeAdvice speaks once for each pattern and type, from its largest key.
func (r *Report) writeAdvice(out *bufio.Writer) {
	if r.Big.Keys == 0 {
		return
	}
	fmt.Fprintln(out, "Advice")
	var advised []string
	for key := range r.Keys {
		subject := fmt.Sprintf("%v (%s)", key.Pattern, keyname.Printable(key.Type))
		if slices.Contains(advised, subject) {
			continue
		}
		fmt.Fprintf(out, "  %s\n", subject)
		for _, line := range key.Advice {
			fmt.Fprintf(out, "    %s\n", line)
		}
		advised = append(advised, subject)
		if len(advised) == shownExamples {
			break
		}
	}
	fmt.Fprintln(out)
}

func (r *Report) writeVerdict(out *bufio.Writer) {
	fmt.Fprintf(out, "%s: %s (%v) among %s (%v).\n", keyname.Printable(r.Source),
		Count(r.Big.Keys, "big key"), r.Big.Bytes, Count(r.Examined.Keys, "key"), r.Examined.Bytes)
	fmt.Fprintf(out, "Big is a string above %v, or a collection above %s", Bytes(r.Limits.StringBytes), Count(r.Limits.Elements, "element"))
	if r.Limits.CollectionBytes > 0 {
		fmt.Fprintf(out, " or %v", Bytes(r.Limits.CollectionBytes))
	}
	fmt.Fprintf(out, ".\nBytes are %s.\n", r.BytesMeasure)
	for _, note := range r.Notes {
		fmt.Fprintln(out, keyname.Printable(note))
	}
	if !r.Complete {
		fmt.Fprintln(out, "This report is incomplete: it covers only the keys examined so far.")
	}
}
