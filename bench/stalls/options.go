package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/respguard/respguard/bench/rig"
)

const usage = `Tries every known way to stall Redis: directly, through predixy and through respguard.

Usage: go run ./bench/stalls [flags] [WAY or GLOB]...

  go run ./bench/stalls --predixy ./predixy --markdown docs/stalls.md
  go run ./bench/stalls 'eval*' lrem --targets direct,defaults
  go run ./bench/stalls --list

Flags:
`

// Above maxElements, the huge strings would pass Redis's limit of 512 MiB.
const minElements, maxElements = 1000, 2_500_000

type options struct {
	ways        []*way
	targetNames []string
	elements    int
	list        bool

	respguard, predixy, redisServer, policy string
	markdownPath                            string
}

func parseOptions(args []string, out io.Writer) (*options, error) {
	o := &options{}
	flags := pflag.NewFlagSet("stalls", pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	flags.Usage = func() { _, _ = io.WriteString(out, usage+flags.FlagUsages()) }
	flags.BoolVar(&o.list, "list", false, "list the ways and what they send")
	flags.IntVar(&o.elements, "elements", fullSize, "elements in a big key; strings and wide commands scale with it")
	flags.StringSliceVar(&o.targetNames, "targets", nil, "any of direct, predixy, defaults and no-stall (default all; predixy if it is installed)")
	flags.StringVar(&o.respguard, "respguard", ".", "`PATH` of a binary, or of a checkout to build")
	flags.StringVar(&o.predixy, "predixy", cmp.Or(os.Getenv("PREDIXY"), "predixy"), "`PATH` of predixy, also from PREDIXY")
	flags.StringVar(&o.redisServer, "redis-server", cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"), "`PATH` of Redis, also from REDIS_SERVER")
	flags.StringVar(&o.policy, "policy", "configs/no-stall.yml", "the configuration `FILE` of the no-stall target")
	flags.StringVar(&o.markdownPath, "markdown", "", "write the table into the page `FILE` too")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if o.elements < minElements || o.elements > maxElements {
		return nil, fmt.Errorf("--elements must be from %d to %d", minElements, maxElements)
	}
	if err := o.chooseTargets(); err != nil {
		return nil, err
	}
	return o, o.chooseWays(flags.Args())
}

func (o *options) chooseTargets() error {
	all := []string{direct, predixy, defaults, noStall}
	for _, name := range o.targetNames {
		if !slices.Contains(all, name) {
			return fmt.Errorf("--targets: %q is not one of %s", name, strings.Join(all, ", "))
		}
	}
	_, notFound := rig.FindBinary(o.predixy)
	o.targetNames = slices.DeleteFunc(all, func(name string) bool {
		if len(o.targetNames) > 0 {
			return !slices.Contains(o.targetNames, name)
		}
		// A path that the user gave must work, so only the bare name may be missing.
		return name == predixy && o.predixy == predixy && notFound != nil
	})
	return nil
}

func (o *options) chooseWays(globs []string) error {
	chosen := make([]bool, len(catalogue))
	for _, glob := range globs {
		found := false
		for i, w := range catalogue {
			if matches, _ := path.Match(glob, w.name); matches { // a bad glob matches nothing
				chosen[i], found = true, true
			}
		}
		if !found {
			return fmt.Errorf("no way is named %q; --list shows them", glob)
		}
	}
	for i := range catalogue {
		if chosen[i] || len(globs) == 0 {
			o.ways = append(o.ways, &catalogue[i])
		}
	}
	return nil
}
