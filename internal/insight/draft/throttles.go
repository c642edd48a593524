package draft

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/keyname"
)

const (
	// maxOfEachKind bounds the drafts for hot keys, for big keys and for clients.
	maxOfEachKind = 5
	// minHits is how often something must have happened to have a rate.
	minHits = 3
)

// Throttle is a draft that would halve the load which one key, pattern or client puts on one proxy.
type Throttle struct {
	Kind string `json:"kind"` // "hot key", "big key" or "client"
	Name string `json:"name"` // in the form of keyname.Text
	Seen string `json:"seen"` // its present rate, in words
	// YAML is one item of the list under throttles.
	YAML string `json:"yaml"`
}

// load is the rate at which something was seen.
type load struct {
	scope
	name      string
	perSecond float64
}

// scope is what a draft matches, and whether its rate is in bytes.
type scope struct {
	fields      string // lines of YAML
	countsBytes bool
}

// Throttles drafts throttles for the heaviest keys and clients. A throttle applies to each proxy
// apart, so of several snapshots the highest rate counts, and not the sum.
func Throttles(snapshots ...*hits.Snapshot) []Throttle {
	drafts := []Throttle{}
	for _, kind := range []struct {
		name  string
		loads func(*hits.Snapshot) []load
	}{{"hot key", hotKeys}, {"big key", bigKeys}, {"client", clients}} {
		highest := map[scope]load{}
		for _, s := range snapshots {
			for _, l := range sumByScope(kind.loads(s)) {
				if l.perSecond > highest[l.scope].perSecond {
					highest[l.scope] = l
				}
			}
		}
		heaviest := slices.SortedFunc(maps.Values(highest), compareLoads)
		for _, l := range heaviest[:min(len(heaviest), maxOfEachKind)] {
			drafts = append(drafts, l.draft(kind.name))
		}
	}
	return drafts
}

func sumByScope(loads []load) map[scope]load {
	sums := map[scope]load{}
	for _, l := range loads {
		l.perSecond += sums[l.scope].perSecond
		sums[l.scope] = l
	}
	return sums
}

// compareLoads puts those in bytes first, and then the highest.
func compareLoads(a, b load) int {
	if a.countsBytes != b.countsBytes {
		if a.countsBytes {
			return -1
		}
		return 1
	}
	return cmp.Or(cmp.Compare(b.perSecond, a.perSecond), cmp.Compare(a.fields, b.fields))
}

func (l load) draft(kind string) Throttle {
	seen := strconv.FormatFloat(twoDigits(l.perSecond), 'f', -1, 64) + " commands a second"
	rate := "per_second: " + strconv.FormatFloat(min(max(twoDigits(l.perSecond/2), 0.1), 1e9), 'f', -1, 64)
	if l.countsBytes {
		unit := config.KiB
		if l.perSecond >= float64(20*config.MiB) {
			unit = config.MiB
		}
		seen = humanize.IBytes(uint64(l.perSecond)) + " a second"
		rate = "bytes_per_second: " + (config.Size(max(twoDigits(l.perSecond/2/float64(unit)), 1)) * unit).String()
	}
	yaml := fmt.Sprintf("  - %s    %s\n    reason: %q\n", strings.TrimLeft(l.fields, " "), rate, "this "+kind+" took about "+seen)
	return Throttle{Kind: kind, Name: l.name, Seen: seen, YAML: yaml}
}

func twoDigits(n float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(n, 'g', 2, 64), 64) // it cannot fail on that
	return rounded
}

func field(name, value string) string { return fmt.Sprintf("    %s: %q\n", name, value) }

// globFor returns the glob for a name as a snapshot gives it. One of maxBytes may have been cut.
func globFor(text string, maxBytes int) string {
	name := keyname.Parse(text)
	if len(name) >= maxBytes {
		return EscapeGlob(name) + "*"
	}
	return EscapeGlob(name)
}

// appendKeyLoad leaves out a glob that is empty or only stars, since that would throttle every key.
func appendKeyLoad(loads []load, l load, glob string, db int) []load {
	glob = StorableGlob(glob)
	if strings.Trim(glob, "*") == "" {
		return loads
	}
	l.fields = field("key", glob) + fmt.Sprintf("    db: %d\n", db)
	return append(loads, l)
}

func hotKeys(s *hits.Snapshot) (loads []load) {
	for _, k := range s.Hot {
		glob := globFor(k.Key, hits.MaxKeyBytes)
		if s.Redacted { // the name is a pattern already
			glob = keyname.Parse(k.Key)
		}
		loads = appendKeyLoad(loads, load{name: k.Key, perSecond: k.PerSecond}, glob, k.DB)
	}
	return loads
}

// perSecond is the mean rate of an amount over the time in which an entry was hit.
func perSecond(amount float64, e *hits.Entry) float64 {
	return amount / max(e.LastSeen.Sub(e.FirstSeen).Seconds(), 1)
}

// bigKeys goes by the bytes served, for each pattern, or for its key if only one was read.
func bigKeys(s *hits.Snapshot) (loads []load) {
	for i := range s.Patterns {
		e := &s.Patterns[i]
		if e.Kind != hits.KindKey || e.Served == 0 || e.Hits < minHits {
			continue
		}
		name, glob := e.Pattern, keyname.Parse(e.Pattern)
		if key, isOnly := onlyKeyServed(e); isOnly {
			name, glob = key, globFor(key, hits.MaxKeyBytes)
		}
		loads = appendKeyLoad(loads, load{countsBytes: true, name: name, perSecond: perSecond(float64(e.Served), e)}, glob, e.DB)
	}
	return loads
}

func onlyKeyServed(e *hits.Entry) (key string, isOnly bool) {
	for _, use := range e.Uses {
		switch {
		case use.Served == 0:
		case use.OnlyKey == nil || isOnly && *use.OnlyKey != key:
			return "", false
		default:
			key, isOnly = *use.OnlyKey, true
		}
	}
	return key, isOnly
}

// clients goes by the bytes of big replies that each was served. For hits that served nothing, such
// as slow commands and big writes, it goes by their number, and the draft names the command.
func clients(s *hits.Snapshot) (loads []load) {
	for i := range s.Patterns {
		e := &s.Patterns[i]
		for _, use := range e.Uses {
			for _, sender := range use.Clients {
				l := clientLoad(&sender)
				switch {
				case l.fields == "" || sender.Origin != "" || use.Rule == config.RuleThrottle || use.Action == hits.Blocked || sender.Hits < minHits:
					continue
				case use.Served > 0:
					l.countsBytes, l.perSecond = true, perSecond(float64(use.Served)*float64(sender.Hits)/float64(max(use.Hits, 1)), e)
				case isOnData(use.Command):
					l.fields, l.perSecond = l.fields+field("command", use.Command), perSecond(float64(sender.Hits), e)
				default:
					continue
				}
				loads = append(loads, l)
			}
		}
	}
	return loads
}

func isOnData(name string) bool {
	specs := command.Named(name)
	return len(specs) == 1 && specs[0].Flags.Has(command.Read|command.Write)
}

// clientLoad picks a client out by its name, or else its user, or else its address if it has only one.
func clientLoad(sender *hits.Sender) load {
	if glob := StorableGlob(globFor(sender.Name, hits.MaxNameBytes)); strings.Trim(glob, "*") != "" {
		return load{fields: field("client_name", glob), name: sender.Name}
	}
	if user := keyname.Parse(sender.User); user != "default" && IsExactUser(user) {
		return load{fields: field("user", user), name: sender.User}
	}
	if len(sender.Addresses) != 1 {
		return load{}
	}
	ip, err := netip.ParseAddr(sender.Addresses[0].Host)
	if err != nil { // a Unix socket's client has none
		return load{}
	}
	host := ip.Unmap().WithZone("").String()
	return load{fields: field("cidr", host), name: host}
}
