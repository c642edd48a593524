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
const timeForUsers = minPatience / 2

// need says that to guard a client's command, the proxy runs another as that client's user.
type need struct {
	guarded, helper *command.Spec
}

// needs derives them from the command table, for the rules that are on.
func needs(set config.Rules) []need {
	var list []need
	for _, spec := range command.All() {
		var helpers []string
		switch {
		case spec.Cost == nil:
		case spec.Cost.Class == command.Deletion && (set.BigDel.Action == config.Unlink || set.BigDel.Action == config.Always):
			helpers = []string{command.LazyDelete}
		case spec.Cost.Class == command.Keyspace && set.Keys.Action == config.Paginate:
			helpers = []string{spec.Cost.Paging.Command}
		case spec.Cost.Class == command.CostlyRead && spec.Flags.Has(command.SingleKey) && set.BigRead.Action != config.Off:
			helpers = []string{"MEMORY USAGE", cmp.Or(spec.Type.LengthCommand(), "TYPE")}
			if set.BigRead.Action == config.Paginate {
				helpers = append(helpers, spec.Cost.Paging.Command)
			}
		}
		for _, name := range helpers {
			if named := command.Named(name); len(named) > 0 {
				list = append(list, need{spec, named[0]})
			}
		}
	}
	return list
}

// standIn is a well-formed call of spec on a key that does not exist.
func standIn(spec *command.Spec) []any {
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

// trial asks about commands without running them.
type trial struct {
	client redis.Cmdable
	prefix []any // what comes before each command: ACL DRYRUN and a user, or nothing inside MULTI
}

// beginTrial asks as client's own user, and leaves its one connection inside MULTI, where commands are
// checked but never run. If MULTI is denied they do run, on a key that does not exist.
func beginTrial(ctx context.Context, client *redis.Client) (trial, error) {
	conn := client.Conn() // client's own pipelines would use another connection
	if err := conn.Do(ctx, "MULTI").Err(); lost(err) {
		return trial{}, err
	}
	return trial{client: conn}, nil
}

// dryRun asks about any user. It needs Redis 7 and an administrator's login.
func dryRun(client *redis.Client, user string) trial {
	return trial{client: client, prefix: []any{"ACL", "DRYRUN", user}}
}

// ask returns the kind of error that each command gets. Redis checks the command before the key
// and before anything else, so a complaint about the key, or MOVED or READONLY, means that the
// command is available.
func (t trial) ask(ctx context.Context, specs []*command.Spec) (map[*command.Spec]resp.ErrorKind, error) {
	pipe := t.client.Pipeline()
	asked := map[*command.Spec]*redis.Cmd{}
	for _, spec := range specs {
		if asked[spec] == nil {
			asked[spec] = pipe.Do(ctx, slices.Concat(t.prefix, standIn(spec))...)
		}
	}
	_, _ = pipe.Exec(ctx) // each command has its own error
	answers := map[*command.Spec]resp.ErrorKind{}
	for spec, cmd := range asked {
		if err := cmd.Err(); lost(err) {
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
func (t trial) gaps(ctx context.Context, all []need) (deniedHelpers, missingHelpers []string, err error) {
	var helpers, guarded []*command.Spec
	for _, n := range all {
		helpers = append(helpers, n.helper)
	}
	helperAccess, err := t.ask(ctx, helpers)
	if err != nil {
		return nil, nil, err
	}
	unmet := slices.DeleteFunc(slices.Clone(all), func(n need) bool { return !helperAccess[n.helper].Unavailable() })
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
	all, own := needs(cfg.Rules), ownUser(cfg)
	if len(all) == 0 {
		return nil
	}
	var others Report
	if err := others.otherUsers(ctx, client, all, own); err != nil {
		return err
	}

	queued, err := beginTrial(ctx, client)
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
	r.Findings = append(r.Findings, others.Findings...)
	return nil
}

func ownUser(cfg *config.Config) string { return cmp.Or(cfg.Upstream.Username, "default") }

func (r *Report) otherUsers(ctx context.Context, client *redis.Client, all []need, own string) error {
	users, err := client.ACLUsers(ctx).Result()
	if users = slices.DeleteFunc(users, func(user string) bool { return user == own }); err == nil && len(users) > 0 {
		err = client.Do(ctx, "ACL", "DRYRUN", own, "PING").Err()
	}
	if lost(err) {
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
	}
	if fine > 0 {
		r.add(OK, "permissions", "nothing is missing for %s", listing.Count(fine, "other user"))
	}
	return nil
}

func (r *Report) warnOfUser(user string, helpers []string) {
	fix := "ACL SETUSER " + user
	for _, helper := range helpers {
		fix += " +" + strings.ToLower(strings.ReplaceAll(helper, " ", "|"))
	}
	r.add(Warn, "permissions", "user %s may not run %s: %s", user, strings.Join(helpers, ", "), consequence(helpers)).Fix = fix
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
