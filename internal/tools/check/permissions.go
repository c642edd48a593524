package check

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/tools/listing"
)

// timeForUsers is the share of a visit that may go to asking about other ACL users.
const timeForUsers = minVisitTimeout / 2

// dependency says that to guard a client's command, the proxy runs another as that client's user.
type dependency struct {
	guarded, helper *command.Spec
}

// dependencies lists the commands that the rules cannot work without, from the command table, for
// the rules that are on.
func dependencies(set config.Rules) []dependency {
	var list []dependency
	for _, spec := range command.All() {
		var helpers []string
		switch {
		case spec.Cost == nil:
		case spec.Cost.Class == command.Deletion && (set.BigDel.Action == config.Unlink || set.BigDel.Action == config.Always):
			helpers = []string{command.LazyDelete}
		case spec.Cost.Class == command.Keyspace && set.Keys.Action == config.Paginate:
			helpers = []string{spec.Paging.Command}
		case spec.Cost.Class == command.CostlyRead && spec.Flags.Has(command.SingleKey) && set.BigRead.Action != config.Off:
			helpers = []string{"MEMORY USAGE", cmp.Or(spec.Type.LengthCommand(), "TYPE")}
			if set.BigRead.Action == config.Paginate {
				helpers = append(helpers, spec.Paging.Command)
			}
		}
		for _, name := range helpers {
			if named := command.Named(name); len(named) > 0 {
				list = append(list, dependency{spec, named[0]})
			}
		}
	}
	return list
}

// optionalDependencies lists the probes that only refine a verdict, for the rules that are on.
func optionalDependencies(set config.Rules) []dependency {
	var list []dependency
	for _, spec := range command.All() {
		for _, name := range spec.OptionalProbes() {
			isOn := set.BigRead.Action != config.Off && spec.Flags.Has(command.Read)
			if spec.Cost.Class == command.Deletion {
				isOn = set.BigDel.Action == config.Unlink || set.BigDel.Action == config.Log
			}
			if isOn {
				list = append(list, dependency{spec, command.Named(name)[0]})
			}
		}
	}
	return list
}

// exampleCall is a well-formed call of spec on a key that does not exist.
func exampleCall(spec *command.Spec) []any {
	var args []any
	for word := range strings.FieldsSeq(spec.Name) {
		args = append(args, word)
	}
	args = append(args, "respguard:check:"+rand.Text())
	for len(args) < max(spec.Arity, -spec.Arity) {
		args = append(args, "0")
	}
	return args
}

// permissionTest finds out whether a user may run commands, without running them.
type permissionTest struct {
	client redis.Cmdable
	prefix []any // what comes before each command: ACL DRYRUN and a user, or nothing inside MULTI
}

// beginPermissionTest asks as client's own user, and leaves its one connection inside MULTI, where commands are
// checked but never run. If MULTI is denied they do run, on a key that does not exist.
func beginPermissionTest(ctx context.Context, client *redis.Client) (permissionTest, error) {
	conn := client.Conn() // client's own pipelines would use another connection
	if err := conn.Do(ctx, "MULTI").Err(); noReply(err) {
		return permissionTest{}, err
	}
	return permissionTest{client: conn}, nil
}

// dryRun asks about any user. It needs Redis 7 and an administrator's login.
func dryRun(client *redis.Client, user string) permissionTest {
	return permissionTest{client: client, prefix: []any{"ACL", "DRYRUN", user}}
}

// ask returns the kind of error that each command gets. Redis checks the command before the key
// and before anything else, so a complaint about the key, or MOVED or READONLY, means that the
// command is available.
func (t permissionTest) ask(ctx context.Context, specs []*command.Spec) (map[*command.Spec]resp.ErrorKind, error) {
	pipe := t.client.Pipeline()
	asked := map[*command.Spec]*redis.Cmd{}
	for _, spec := range specs {
		if asked[spec] == nil {
			asked[spec] = pipe.Do(ctx, slices.Concat(t.prefix, exampleCall(spec))...)
		}
	}
	_, _ = pipe.Exec(ctx) // each command has its own error
	answers := map[*command.Spec]resp.ErrorKind{}
	for spec, cmd := range asked {
		if err := cmd.Err(); noReply(err) {
			return nil, err
		}
		answers[spec] = resp.KindOf(cmd.Err())
		if denial, _ := cmd.Val().(string); t.prefix != nil && cmd.Err() == nil && denial != "OK" {
			answers[spec] = resp.KindOfError("NOPERM " + denial) // ACL DRYRUN gives it as a string, without the code
		}
	}
	return answers, nil
}

// gaps returns the helpers that the user lacks although it may run a command that needs them.
func (t permissionTest) gaps(ctx context.Context, all []dependency) (deniedHelpers, missingHelpers []string, err error) {
	var helpers, guarded []*command.Spec
	for _, n := range all {
		helpers = append(helpers, n.helper)
	}
	helperAccess, err := t.ask(ctx, helpers)
	if err != nil {
		return nil, nil, err
	}
	unmet := slices.DeleteFunc(slices.Clone(all), func(n dependency) bool { return !helperAccess[n.helper].Unavailable() })
	for _, n := range unmet {
		guarded = append(guarded, n.guarded)
	}
	guardedAccess, err := t.ask(ctx, guarded)
	if err != nil {
		return nil, nil, err
	}
	for _, n := range unmet {
		list := &deniedHelpers
		if helperAccess[n.helper] == resp.UnknownCommand {
			list = &missingHelpers
		}
		if !guardedAccess[n.guarded].Unavailable() && !slices.Contains(*list, n.helper.Name) {
			*list = append(*list, n.helper.Name)
		}
	}
	return deniedHelpers, missingHelpers, nil
}

// permissions reports whether probes and UNLINK are permitted: for the check's own login always, and for
// every other user where that login may ask. It leaves client inside MULTI, so it is the visit's last step.
func (r *Report) permissions(ctx context.Context, client *redis.Client, cfg *config.Config) error {
	all, optional, own := dependencies(cfg.Rules), optionalDependencies(cfg.Rules), ownUser(cfg)
	if len(all)+len(optional) == 0 {
		return nil
	}
	var others Report
	if err := others.otherUsers(ctx, client, all, optional, own); err != nil {
		return err
	}

	queued, err := beginPermissionTest(ctx, client)
	if err != nil {
		return err
	}
	deniedHelpers, missingHelpers, err := queued.gaps(ctx, all)
	if err != nil {
		return err
	}
	if len(missingHelpers) > 0 {
		r.add(Warn, "permissions", "the server lacks %s: %s", strings.Join(missingHelpers, ", "), consequence(missingHelpers)).
			Fix = "remove their rename-command lines from redis.conf"
	}
	if len(deniedHelpers) > 0 {
		r.warnOfUser(own, deniedHelpers)
	} else if len(missingHelpers) == 0 {
		r.add(OK, "permissions", "user %s may run the size probes and UNLINK, wherever its commands need them", own)
	}
	if err := r.noteOptionalProbes(ctx, queued, optional, own); err != nil {
		return err
	}
	r.Findings = append(r.Findings, others.Findings...)
	return nil
}

func ownUser(cfg *config.Config) string { return cmp.Or(cfg.Upstream.Username, "default") }

func (r *Report) otherUsers(ctx context.Context, client *redis.Client, all, optional []dependency, own string) error {
	users, err := client.ACLUsers(ctx).Result()
	users = slices.DeleteFunc(users, func(user string) bool { return user == own })
	if err == nil && len(users) > 0 {
		err = client.Do(ctx, "ACL", "DRYRUN", own, "PING").Err()
	}
	if noReply(err) {
		return err
	} else if err != nil {
		r.add(Note, "permissions", "other users were not checked: that takes Redis 7, ACL USERS and ACL DRYRUN").
			Fix = "run the check as each application's user, since probes run as the client's user"
		return nil
	}
	var fine int64
	start := time.Now()
	for i, user := range users {
		if time.Since(start) > timeForUsers {
			r.add(Note, "permissions", "only %d of %d other users were checked in %v", i, len(users), timeForUsers)
			break
		}
		deniedHelpers, _, err := dryRun(client, user).gaps(ctx, all)
		switch {
		case err != nil:
			return err
		case len(deniedHelpers) > 0:
			r.warnOfUser(user, deniedHelpers)
		default:
			fine++
		}
		if err := r.noteOptionalProbes(ctx, dryRun(client, user), optional, user); err != nil {
			return err
		}
	}
	if fine > 0 {
		r.add(OK, "permissions", "nothing is missing for %s", listing.Count(fine, "other user"))
	}
	return nil
}

// noteOptionalProbes lists the optional probes that a user may not run. The guards work without them, so it is no warning.
func (r *Report) noteOptionalProbes(ctx context.Context, test permissionTest, optional []dependency, user string) error {
	denied, _, err := test.gaps(ctx, optional)
	if len(denied) > 0 {
		r.add(Note, "permissions", "user %s lacks the optional probes %s: some keys are judged by their length and memory alone",
			user, strings.Join(denied, ", ")).Fix = grantCommand(user, denied)
	}
	return err
}

func (r *Report) warnOfUser(user string, helpers []string) {
	r.add(Warn, "permissions", "user %s may not run %s: %s", user, strings.Join(helpers, ", "), consequence(helpers)).Fix = grantCommand(user, helpers)
}

func grantCommand(user string, helpers []string) string {
	fix := "ACL SETUSER " + user
	for _, helper := range helpers {
		fix += " +" + strings.ToLower(strings.ReplaceAll(helper, " ", "|"))
	}
	return fix
}

func consequence(helpers []string) string {
	const unguarded, unchanged = "big reads that need those probes pass unguarded", "DEL of a big key stays DEL"
	switch {
	case !slices.Contains(helpers, command.LazyDelete):
		return unguarded
	case len(helpers) == 1:
		return unchanged
	}
	return unguarded + ", and " + unchanged
}
