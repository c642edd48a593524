package rules_test

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/respguard/respguard/internal/redis/command"
)

var update = flag.Bool("update", false, "rewrite docs/commands.md")

func TestCommandsPageIsCurrent(t *testing.T) {
	const path = "../docs/commands.md"
	want := commandsPage()
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || strings.ReplaceAll(string(got), "\r\n", "\n") != want {
		t.Errorf("%s is out of date (%v): run go test ./rules -run CommandsPage -update", path, err)
	}
}

const commandsIntro = `# Commands

<!-- Generated from internal/redis/command: go test ./rules -run CommandsPage -update -->

respguard knows the commands of Redis 6.2 to 8 and Valkey, and the common ones of the JSON, search, probabilistic and
time series modules. It passes any other command unguarded, on a connection that the client has to itself.
[Guards](guards.md) explains the rules, and ` + "`respguard check --explain`" + ` applies them to one command.
`

var guardTexts = map[command.Class][2]string{
	command.Keyspace:    {"`keys`", "Refused"},
	command.Deletion:    {"`big_del`", "Sent as UNLINK"},
	command.CostlyRead:  {"`big_read`", "Refused"},
	command.CursorStep:  {"`big_read`", "COUNT is lowered"},
	command.StreamTail:  {"`big_read`", "Logged; `paginate` sets a COUNT"},
	command.Search:      {"`big_read`", "Logged"},
	command.CostlyWrite: {"`big_write`", "Logged; refused with `block`"},
	command.Flush:       {"`big_del`", "Given ASYNC"},
	command.Extension:   {"`big_value`", "Refused with `block`"},
}

var connectionTexts = map[command.Role]string{
	command.RolePlain: "Shared", command.RoleBlocking: "Own while it may block", command.RoleExclusive: "Own for the call",
	command.RoleSticky: "Own from then on", command.RoleHTTP: "Closed",
}

var spreadTexts = map[command.Spread]string{
	command.SpreadScan: "Each primary in turn", command.SpreadBySlotArg: "By the slot that it names", command.SpreadUnsupported: "An error",
}

func clusterText(spread command.Spread) string {
	switch {
	case spread == command.SpreadSlot:
		return ""
	case spread <= command.SpreadSplitSum:
		return "Split by slot"
	case spread <= command.SpreadAllCounts:
		return "Every primary"
	}
	return cmp.Or(spreadTexts[spread], "Answered as a cluster of one node")
}

func commandsPage() string {
	specs := slices.Clone(command.All()[2:])
	slices.SortFunc(specs, func(a, b *command.Spec) int { return strings.Compare(a.Name, b.Name) })
	specs = slices.DeleteFunc(specs, func(s *command.Spec) bool {
		return len(command.Named(s.Name)) > 1 || strings.HasSuffix(s.Name, " HELP")
	})
	section := func(title, header string, row func(*command.Spec) string) string {
		names, order := map[string][]string{}, []string(nil)
		for _, spec := range specs {
			if cells := row(spec); cells != "" {
				if names[cells] = append(names[cells], spec.Name); len(names[cells]) == 1 {
					order = append(order, cells)
				}
			}
		}
		slices.Sort(order)
		text := fmt.Sprintf("\n## %s\n\n| %s | Commands |\n|%s\n", title, header, strings.Repeat("---|", strings.Count(header, "|")+2))
		for _, cells := range order {
			text += fmt.Sprintf("| %s | %s |\n", cells, strings.Join(names[cells], ", "))
		}
		return text
	}
	return commandsIntro +
		section("Judged before they run", "Rule | Above the limit | Cost", func(s *command.Spec) string {
			if s.Cost == nil {
				return ""
			}
			text := guardTexts[s.Cost.Class]
			switch {
			case s.Paging.By == command.NotPaged || s.Paging.By == command.ByOperands:
			case s.Flags.Has(command.Write):
				text[1] += "; `gradual` runs it in steps"
			default:
				text[1] += "; `paginate` answers it from steps"
			}
			if s.Cost.OnlyBigStrings {
				text[0] += ", once the string is known to be big"
			}
			return fmt.Sprintf("%s | %s | %s", text[0], text[1], strings.ToUpper(s.Cost.Bound[:1])+s.Cost.Bound[1:])
		}) +
		section("Judged by how many keys, members or elements they name", "Rule", func(s *command.Spec) string {
			switch {
			case !s.TakesOperands():
				return ""
			case s.Flags.Has(command.Write):
				return "`big_write`"
			case s.Paging.By == command.ByOperands:
				return "`big_read`; `paginate` answers it from steps"
			}
			return "`big_read`"
		}) +
		section("Judged by the data that they carry", "Rule", func(s *command.Spec) string {
			return map[bool]string{true: "`big_value`"}[s.StoresValues()]
		}) +
		section("Connections", "Connection to Redis", func(s *command.Spec) string {
			return cmp.Or(connectionTexts[s.Role], "Depends on the state that it sets or reads: see [Compatibility](compatibility.md)")
		}) +
		section("On a Cluster", "Other than by its keys", func(s *command.Spec) string { return clusterText(s.Spread) })
}
