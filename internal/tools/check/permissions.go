package check

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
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

// exampleCall is a well-formed call of spec on a key that does not exist.
func exampleCall(spec *command.Spec) []any {
	var args []any
	for word := range strings.FieldsSeq(spec.Name) {
		args = append(args, word)
	}
	if len(args) != spec.Arity {
		args = append(args, "respguard:check:"+rand.Text())
	}
	for len(args) < max(spec.Arity, -spec.Arity) {
		args = append(args, "0")
	}
	return args
}

// permissionTest finds out whether a user may run commands, without running them.
type permissionTest struct {
	client redis.Cmdable
	prefix []any // what comes before each command: ACL DRYRUN and a user, or nothing inside MULTI
	// known has the answers for the commands that cannot be tried inside MULTI.
	known map[*command.Spec]resp.ErrorKind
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

// tryTransaction runs an empty transaction, if any dependency needs one, and returns the kind of
// error that each of its commands gets.
func tryTransaction(ctx context.Context, client *redis.Client, all []dependency) (map[*command.Spec]resp.ErrorKind, error) {
	answers := map[*command.Spec]resp.ErrorKind{}
	for _, name := range []string{"WATCH", "MULTI", "EXEC"} {
		if !slices.Contains(helperNames(all), name) {
			continue
		}
		spec := command.Named(name)[0]
		err := client.Do(ctx, exampleCall(spec)...).Err()
		if noReply(err) {
			return nil, err
		}
		answers[spec] = resp.KindOf(err)
		if _, cause, isAbort := strings.Cut(fmt.Sprint(err), "discarded because of: "); isAbort { // how EXEC gives its own denial
			answers[spec] = resp.KindOfError(cause)
		}
	}
	return answers, nil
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
		if _, isKnown := t.known[spec]; !isKnown && asked[spec] == nil {
			asked[spec] = pipe.Do(ctx, slices.Concat(t.prefix, exampleCall(spec))...)
		}
	}
	_, _ = pipe.Exec(ctx) // each command has its own error
	answers := map[*command.Spec]resp.ErrorKind{}
	maps.Copy(answers, t.known)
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

// gaps returns the dependencies whose helper the user lacks, although it may run the guarded command.
func (t permissionTest) gaps(ctx context.Context, all []dependency) (denied, missing []dependency, err error) {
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
		switch {
		case guardedAccess[n.guarded].Unavailable():
		case helperAccess[n.helper] == resp.UnknownCommand:
			missing = append(missing, n)
		default:
			denied = append(denied, n)
		}
	}
	return denied, missing, nil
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

	known, err := tryTransaction(ctx, client, all)
	if err != nil {
		return err
	}
	queued, err := beginPermissionTest(ctx, client)
	if err != nil {
		return err
	}
	queued.known = known
	denied, missing, err := queued.gaps(ctx, all)
	if err != nil {
		return err
	}
	if len(missing) > 0 {
		r.add(Warn, "permissions", "the server lacks %s: %s", strings.Join(helperNames(missing), ", "), consequence(missing)).
			Fix = "remove their rename-command lines from redis.conf"
	}
	if len(denied) > 0 {
		r.warnOfUser(own, denied)
	} else if len(missing) == 0 {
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
		denied, _, err := dryRun(client, user).gaps(ctx, all)
		switch {
		case err != nil:
			return err
		case len(denied) > 0:
			r.warnOfUser(user, denied)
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
			user, strings.Join(helperNames(denied), ", ")).Fix = grantCommand(user, helperNames(denied))
	}
	return err
}

func (r *Report) warnOfUser(user string, unmet []dependency) {
	helpers := helperNames(unmet)
	r.add(Warn, "permissions", "user %s may not run %s: %s", user, strings.Join(helpers, ", "), consequence(unmet)).Fix = grantCommand(user, helpers)
}

func grantCommand(user string, helpers []string) string {
	fix := "ACL SETUSER " + user
	for _, helper := range helpers {
		fix += " +" + strings.ToLower(strings.ReplaceAll(helper, " ", "|"))
	}
	return fix
}
