package demo

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/address"
)

// stop is one command of the tour. Its verdict is printed only if the reply and
// the store bear it out.
type stop struct {
	about   string
	command []any
	refused bool
	runsAs  string // what must reach the store; "" if the command must not
	verdict string
}

func stops() []stop {
	return []stop{
		{
			about:   "A hash of " + humanize.Comma(cartFields) + " fields, which the proxy has never seen",
			command: []any{"HGETALL", cartKey}, refused: true, verdict: "blocked: Redis never ran it",
		},
		{
			about:   "Small reads of the same key still work",
			command: []any{"HGET", cartKey, "item:7"}, runsAs: "HGET",
		},
		{
			about:   "A walk over every key",
			command: []any{"KEYS", "*"}, refused: true, verdict: "blocked: Redis never ran it",
		},
		{
			about:   "Deleting a hash of " + humanize.Comma(reportFields) + " fields",
			command: []any{"DEL", oldReportKey}, runsAs: "UNLINK", verdict: "rewritten: Redis got UNLINK, which frees memory in the background",
		},
	}
}

// Tour sends a few commands through the proxy, and prints them with their replies.
func (s *Store) Tour(ctx context.Context, out io.Writer, proxy address.Address) error {
	client := connect(proxy, "demo-tour")
	defer func() { _ = client.Close() }()
	for _, stop := range stops() {
		line := strings.TrimSpace(fmt.Sprintln(stop.command...))
		name, _, _ := strings.Cut(line, " ")
		reply, err := client.Do(ctx, stop.command...).Result()
		refused := redis.HasErrorPrefix(err, "BIGKEY")
		if err != nil && !refused {
			return fmt.Errorf("%s: %w", line, err)
		}
		if refused != stop.refused || s.hasRun(name) != (stop.runsAs == name) || stop.runsAs != "" && !s.hasRun(stop.runsAs) {
			return fmt.Errorf("%s: the proxy did not treat it as the demo expects", line)
		}
		fmt.Fprintf(out, "\n# %s\n> %s\n%s\n", stop.about, line, asInRedisCLI(reply, err))
		if stop.verdict != "" {
			fmt.Fprintf(out, "  => %s\n", stop.verdict)
		}
	}
	return nil
}

func asInRedisCLI(reply any, err error) string {
	if err != nil {
		return "(error) " + err.Error()
	}
	if n, ok := reply.(int64); ok {
		return fmt.Sprintf("(integer) %d", n)
	}
	return fmt.Sprintf("%q", reply)
}

// Invite prints what to try next. admin is "" without an admin server.
func Invite(out io.Writer, proxy address.Address, admin string) {
	cli := "redis-cli -s " + proxy.Addr
	if host, port, err := net.SplitHostPort(proxy.Addr); err == nil && proxy.Network == "tcp" {
		cli = "redis-cli -h " + host + " -p " + port
	}
	fmt.Fprintf(out, "\nA few sample applications now keep the proxy busy. Try:\n\n")
	if admin != "" {
		fmt.Fprintf(out, "  http://%s/\n  respguard report %s\n", admin, admin)
	}
	fmt.Fprintf(out, "  %s HGETALL %s\n  %s HSCAN %s 0\n\nPress Ctrl-C to stop.\n", cli, cartKey, cli, cartKey)
}

func connect(proxy address.Address, name string) *redis.Client {
	options := proxy.Options(nil)
	options.ClientName, options.DisableIdentity, options.PoolSize = name, false, 4
	return redis.NewClient(options)
}
