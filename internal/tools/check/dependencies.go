package check

import (
	"cmp"
	"slices"
	"strings"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
)

// dependency says that to guard a client's command, the proxy runs another as that client's user.
type dependency struct {
	guarded, helper *command.Spec
	without         string // what happens if the user may not run the helper
}

// dependencies lists the commands that the rules cannot work without, from the command table, for
// the rules that are on.
func dependencies(set config.Rules) []dependency {
	var list []dependency
	for _, spec := range command.All() {
		need := func(without string, helpers ...string) {
			for _, name := range helpers {
				list = append(list, dependency{spec, command.Named(name)[0], without})
			}
		}
		action := actionOn(spec, set)
		switch cost := spec.Cost; {
		case cost == nil || action == config.Off:
		case cost.Class == command.Deletion && action != config.Log && !cost.ByExpiry:
			need("DEL of a big key stays DEL", command.LazyDelete)
		case cost.Class == command.Deletion && action != config.Log:
			need("an EXPIRE that deletes a big key is not made lazy", command.LazyDelete)
		case !spec.Flags.Has(command.SingleKey):
		case cost.OnlyBigStrings && spec.Flags.Has(command.Read):
			need(unguardedReads, command.String.LengthCommand())
		case cost.OnlyBigStrings: // an example call of GETSET would make a key; see beginPermissionTest
		case cost.Class == command.CostlyRead:
			need(unguardedReads, "MEMORY USAGE", cmp.Or(spec.Type.LengthCommand(), "TYPE"))
		case cost.Class == command.CostlyWrite:
			need("big writes that need those probes pass unguarded", cmp.Or(spec.Type.LengthCommand(), "TYPE"))
		}
		if action == config.Paginate || action == config.Gradual {
			need("commands that "+string(action)+" would run in steps may be refused", spec.StepHelpers()...)
		}
	}
	return list
}

const unguardedReads = "big reads that need those probes pass unguarded"

// actionOn returns the action of the rule that judges a command by its cost or its width.
func actionOn(spec *command.Spec, set config.Rules) config.Action {
	switch cost := spec.Cost; {
	case cost != nil && cost.Class == command.Keyspace:
		return set.Keys.Action
	case cost != nil && (cost.Class == command.Deletion || cost.Class == command.Flush):
		return set.BigDel.Action
	case cost != nil && cost.Class == command.CostlyWrite:
		return set.BigWrite.Action
	}
	return set.BigRead.Action
}

// optionalDependencies lists the probes that only refine a verdict, for the rules that are on.
func optionalDependencies(set config.Rules) []dependency {
	var list []dependency
	for _, spec := range command.All() {
		for _, name := range spec.OptionalProbes() {
			action := actionOn(spec, set)
			isOn := action != config.Off && spec.Flags.Has(command.Read)
			if spec.Cost.Class == command.Deletion {
				isOn = action == config.Unlink || action == config.Log
			}
			if isOn {
				list = append(list, dependency{guarded: spec, helper: command.Named(name)[0]})
			}
		}
	}
	return list
}

func helperNames(unmet []dependency) []string {
	return distinct(unmet, func(d dependency) string { return d.helper.Name })
}

func consequence(unmet []dependency) string {
	return strings.Join(distinct(unmet, func(d dependency) string { return d.without }), "; ")
}

func distinct(list []dependency, text func(dependency) string) (texts []string) {
	for _, d := range list {
		if !slices.Contains(texts, text(d)) {
			texts = append(texts, text(d))
		}
	}
	return texts
}
