package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/respguard/respguard/bench/rig"
	"github.com/respguard/respguard/bench/rows"
)

const usage = `Compare respguard with direct access to Redis, HAProxy, twemproxy and predixy.

Usage: go run ./bench [flags] [ROW or GROUP ...]

  go run ./bench core                       the four headline rows
  go run ./bench --predixy ./predixy        every row, in about 12 minutes
  go run ./bench 'get-p*' --peers none --respguard old=/tmp/old --respguard new=.
  go run ./bench get-p256 --profile /tmp/profiles
  go run ./bench --target redis://staging:6380
  go run ./bench --render run.json --markdown docs/performance.md

Flags:
`

const (
	maxDuration = 10 * time.Minute
	maxRounds   = 1000
)

var allPeers = []rig.Product{rig.Direct, rig.HAProxy, rig.Twemproxy, rig.Predixy}

type options struct {
	rows []*rows.Row
	// patterns are the rows as the user named them.
	patterns []string
	duration time.Duration
	rounds   int
	builds   []string
	// peers maps each peer that is wanted to its binary, which may be missing unless peersNamed.
	peers       map[rig.Product]string
	peersNamed  bool
	redisServer string
	noPin, list bool
	stockPeers  bool
	target      string
	profileDir  string
	render      []string

	jsonPath, markdownPath string
	// command repeats the run, without the paths and addresses of this one.
	command string
}

func parseOptions(args []string, out io.Writer) (*options, error) {
	o := &options{}
	flags := pflag.NewFlagSet("bench", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	flags.Usage = func() { _, _ = io.WriteString(out, usage+flags.FlagUsages()) }
	flags.BoolVar(&o.list, "list", false, "list the rows and their groups")
	flags.StringSliceVar(&o.patterns, "rows", nil, "rows or groups to run, as in the arguments (default all)")
	flags.DurationVar(&o.duration, "duration", 500*time.Millisecond, "length of each run, after a warm-up a quarter as long")
	flags.IntVar(&o.rounds, "rounds", 3, "runs of each row through each proxy")
	flags.StringArrayVar(&o.builds, "respguard", []string{"."}, "`[NAME=]PATH` of a binary or a checkout to build; repeat to compare, or none")
	peers := flags.StringSlice("peers", nil, "any of direct, haproxy, twemproxy and predixy, or none (default all that are installed)")
	binaries := map[rig.Product]*string{
		rig.Direct:    new(string),
		rig.HAProxy:   flags.String("haproxy", "haproxy", "`PATH` of HAProxy"),
		rig.Twemproxy: flags.String("twemproxy", "nutcracker", "`PATH` of twemproxy"),
		rig.Predixy:   flags.String("predixy", cmp.Or(os.Getenv("PREDIXY"), "predixy"), "`PATH` of predixy, also from PREDIXY"),
	}
	flags.StringVar(&o.redisServer, "redis-server", cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"), "`PATH` of Redis, also from REDIS_SERVER")
	flags.BoolVar(&o.stockPeers, "stock-peers", false, "leave the peers' buffer sizes as shipped, and do not fit them to each row")
	flags.BoolVar(&o.noPin, "no-pin", false, "do not pin processes to cores")
	flags.StringVar(&o.profileDir, "profile", "", "save a CPU profile of respguard on each row in `DIR`, from a run of its own")
	flags.StringVar(&o.target, "target", "", "start nothing, and load the endpoint at `ADDR` under a key prefix of its own")
	flags.StringVar(&o.jsonPath, "json", "", "save every sample in `FILE`")
	flags.StringVar(&o.markdownPath, "markdown", "", "write the tables into the page `FILE`, with an SVG chart beside it")
	flags.StringSliceVar(&o.render, "render", nil, "run nothing, and show saved JSON `FILES`; later rows replace earlier ones")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	o.patterns = append(o.patterns, flags.Args()...)
	o.command = commandLine(flags, o.patterns)
	if err := o.choosePeers(flags, *peers, binaries); err != nil {
		return nil, err
	}
	if err := o.check(flags); err != nil {
		return nil, err
	}
	return o, o.chooseRows()
}

func (o *options) choosePeers(flags *pflag.FlagSet, names []string, binaries map[rig.Product]*string) error {
	o.peers, o.peersNamed = map[rig.Product]string{}, flags.Changed("peers")
	for _, name := range names {
		if name != "none" && !slices.Contains(allPeers, rig.Product(name)) {
			return fmt.Errorf("--peers: %q is not direct, haproxy, twemproxy, predixy or none", name)
		}
	}
	for _, peer := range allPeers {
		if flags.Changed(string(peer)) {
			if _, err := rig.FindBinary(*binaries[peer]); err != nil {
				return fmt.Errorf("--%s: %w", peer, err)
			}
		}
		if !o.peersNamed || slices.Contains(names, string(peer)) {
			o.peers[peer] = *binaries[peer]
		}
	}
	return nil
}

func (o *options) check(flags *pflag.FlagSet) error {
	switch {
	case o.duration <= 0 || o.duration > maxDuration:
		return fmt.Errorf("--duration must be above 0 and at most %v", maxDuration)
	case o.rounds < 1 || o.rounds > maxRounds:
		return fmt.Errorf("--rounds must be from 1 to %d", maxRounds)
	case flags.Changed("target") && o.target == "":
		return errors.New("--target needs an address")
	}
	for _, name := range []string{"respguard", "peers", "profile", "render"} {
		if o.target != "" && flags.Changed(name) {
			return fmt.Errorf("--%s cannot be used with --target, which starts nothing", name)
		}
	}
	// Say so now, and not after ten minutes.
	for _, path := range []string{o.jsonPath, o.markdownPath} {
		if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
			return fmt.Errorf("cannot write %s: there is no directory %s", path, filepath.Dir(path))
		}
	}
	return nil
}

func (o *options) chooseRows() (err error) {
	patterns := o.patterns
	switch {
	case len(patterns) > 0:
	case o.target != "":
		patterns = []string{"core"}
	default:
		patterns = []string{"all"}
	}
	o.rows, err = rows.Select(patterns)
	return err
}

func commandLine(flags *pflag.FlagSet, patterns []string) string {
	words := []string{"go run ./bench"}
	for _, pattern := range patterns {
		if strings.ContainsAny(pattern, "*?[") {
			pattern = "'" + pattern + "'"
		}
		words = append(words, pattern)
	}
	flags.Visit(func(flag *pflag.Flag) {
		switch flag.Name {
		case "duration", "rounds", "peers", "stock-peers", "no-pin":
			words = append(words, "--"+flag.Name+"="+strings.Trim(flag.Value.String(), "[]"))
		case "predixy":
			words = append(words, "--predixy=PATH")
		case "target":
			words = append(words, "--target=ADDR")
		}
	})
	return strings.Join(words, " ")
}
