package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/insight/lazyfree"
	"github.com/respguard/respguard/internal/redis/command"
	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/rules"
)

// Asker is the client that a command is explained for. An empty User is the upstream's login.
type Asker struct {
	User, Name string
	IP         netip.Addr
	DB         int
}

// Explanation says what the proxy would do with one command, and why. It holds no argument but the
// keys, since the others may be values or passwords.
type Explanation struct {
	Command string   `json:"command"`
	Keys    []string `json:"keys"`
	Action  string   `json:"action"` // pass, refuse, rewrite or paginate: what enforce mode does
	Outcome string   `json:"outcome"`
	Reasons []string `json:"reasons"`
}

// SplitCommand reads a command as redis-cli does, with its quotes and escapes.
func SplitCommand(line string) ([][]byte, error) {
	var framer resp.RequestFramer
	var request resp.Request
	inline := []byte(" " + strings.TrimSpace(line) + "\n") // the space keeps a leading * from starting a multibulk
	switch status := framer.Next(inline, resp.Limits{}, &request); {
	case status == resp.Malformed:
		return nil, errors.New(request.Problem)
	case status != resp.Whole || request.Size != len(inline):
		return nil, errors.New("expected one command on one line, such as 'HGETALL cart:1'")
	}
	return request.Args, nil
}

// Explain judges args under cfg. It sends the probes that the proxy would, and never the command.
// It connects only if there is something to ask.
func Explain(ctx context.Context, cfg *config.Config, args [][]byte, asker Asker) (*Explanation, error) {
	policy, err := rules.Compile(cfg)
	if err != nil {
		return nil, err
	}
	p := &prober{cfg: cfg, user: cmp.Or(asker.User, ownUser(cfg))}
	client := &rules.Client{User: p.user, Name: asker.Name, Addr: asker.IP, DB: asker.DB}
	guard, spec := rules.NewGuard(policy), command.Lookup(args)
	judge := func() rules.Explanation {
		return guard.NewJudge().Explain(args, client, time.Now(), func(probe rules.Probe) rules.Answer { return p.send(ctx, probe) })
	}
	judged := judge()
	isActedOn := judged.Verdict.Action != rules.Pass || len(judged.Verdict.Findings) > 0
	if isActedOn && spec.Cost != nil && spec.Cost.ByExpiry && p.expiresLazily(ctx) {
		guard.SetLazyExpire(true)
		judged = judge()
		judged.Reasons = append(judged.Reasons, "every primary has lazyfree-lazy-expire on, so Redis frees the key in the background")
	}

	e := &Explanation{Command: judged.Command, Keys: []string{}, Action: judged.Verdict.Action.String(), Outcome: judged.Outcome, Reasons: judged.Reasons}
	for _, i := range spec.AppendKeys(nil, args) {
		e.Keys = append(e.Keys, keyname.Text(string(args[i])))
	}
	if judged.Verdict.Renamed && !p.mayUnlink(ctx, args[spec.FirstKey(args)]) {
		e.Action, e.Outcome = rules.Pass.String(), "passed unchanged"
		e.Reasons = append(e.Reasons, fmt.Sprintf("user %s may not run %s, or the server lacks it", p.user, command.LazyDelete))
	}
	if p.unchecked != nil {
		e.Reasons = append(e.Reasons, fmt.Sprintf("the probes ran as %s, and whether user %s may run them is not known: %v", ownUser(cfg), p.user, p.unchecked))
	}
	return e, p.err
}

// WriteText prints the explanation for people.
func (e *Explanation) WriteText(w io.Writer) error {
	lines := []string{strings.Join(append([]string{e.Command}, e.Keys...), " "), "  would be " + e.Outcome}
	for _, reason := range e.Reasons {
		lines = append(lines, "  - "+reason)
	}
	for _, line := range lines {
		if _, err := fmt.Fprintln(w, keyname.Printable(line)); err != nil {
			return err
		}
	}
	return nil
}

// prober asks the upstream on behalf of a user.
type prober struct {
	cfg      *config.Config
	user     string
	endpoint *topology.Endpoint
	layout   *topology.Layout

	err       error // the first failure to ask; an explanation made without answers would mislead
	unchecked error // why user's own permissions could not be asked for
}

// connect finds the servers on its first call, and reports whether they can be asked.
func (p *prober) connect(ctx context.Context) bool {
	if p.err == nil && p.layout == nil {
		p.endpoint, p.layout, p.err = discover(ctx, p.cfg)
	}
	return p.err == nil
}

// expiresLazily reports whether every primary is known to free expired keys in the background.
func (p *prober) expiresLazily(ctx context.Context) bool {
	return p.connect(ctx) && !slices.ContainsFunc(p.layout.Shards, func(shard topology.Shard) bool {
		values, _ := lazyfree.Read(ctx, p.endpoint, shard.Node())
		return !lazyfree.ExpiresLazily(values)
	})
}

func (p *prober) visit(ctx context.Context, key []byte, ask func(context.Context, *redis.Client) error) {
	if !p.connect(ctx) {
		return
	}
	shard := p.layout.ShardOf(key)
	if shard < 0 {
		p.err = fmt.Errorf("no primary serves slot %d", topology.Slot(key))
		return
	}
	p.err = p.endpoint.Visit(ctx, p.layout.Shards[shard].Node(), ask)
}

func (p *prober) send(ctx context.Context, probe rules.Probe) rules.Answer {
	words, _ := resp.SplitRequest(probe.Request, nil)
	args := make([]any, len(words))
	for i, word := range words {
		args[i] = word
	}
	answer := rules.Answer{Lost: true}
	p.visit(ctx, probe.Key, func(ctx context.Context, client *redis.Client) error {
		if probe.DB != 0 {
			if err := client.Do(ctx, "SELECT", probe.DB).Err(); err != nil {
				return fmt.Errorf("database %d: %w", probe.DB, err)
			}
		}
		if denial := p.denialFor(ctx, client, args...); denial != "" {
			answer = rules.Answer{Reply: redcon.AppendError(nil, "NOPERM "+denial)}
			return nil
		}
		reply, err := client.DoRaw(ctx, args...).Bytes()
		answer = rules.AnswerTo(probe, reply)
		return err
	})
	if p.err != nil {
		return rules.Answer{Lost: true}
	}
	return answer
}

// denialFor returns Redis's reason why user may not run args, if user is not the check's own login.
func (p *prober) denialFor(ctx context.Context, client *redis.Client, args ...any) string {
	if p.user == ownUser(p.cfg) || p.unchecked != nil {
		return ""
	}
	verdict, err := client.ACLDryRun(ctx, p.user, args...).Result()
	p.unchecked = err
	if err != nil || verdict == "OK" {
		return ""
	}
	return verdict
}

func (p *prober) mayUnlink(ctx context.Context, key []byte) bool {
	may := false
	p.visit(ctx, key, func(ctx context.Context, client *redis.Client) error {
		if p.user != ownUser(p.cfg) {
			may = p.denialFor(ctx, client, command.LazyDelete, key) == ""
			return nil
		}
		queued, err := beginPermissionTest(ctx, client)
		if err != nil {
			return err
		}
		unlink := command.Named(command.LazyDelete)
		answers, err := queued.ask(ctx, unlink)
		may = !answers[unlink[0]].Unavailable()
		return err
	})
	return may
}
