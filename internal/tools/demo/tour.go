package demo

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/address"
)

// logDelay lets a hit's log line appear under the command that caused it.
const logDelay = 60 * time.Millisecond

// Addresses say where the demo's proxy can be reached.
type Addresses struct {
	Proxy string
	Admin string // or config.AdminOff
	Token string
}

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

// Play gives the tour, and then keeps the proxy busy until ctx ends.
func (s *Store) Play(ctx context.Context, out io.Writer, at Addresses) error {
	fmt.Fprintf(out, "respguard is listening on %s, in front of an embedded server.\n", at.Proxy)
	if err := s.tour(ctx, out, at.Proxy); err != nil {
		return err
	}
	invite(out, at)
	s.busy(ctx, at.Proxy)
	return nil
}

// tour sends a few commands through the proxy, and prints them with their replies.
func (s *Store) tour(ctx context.Context, out io.Writer, proxy string) error {
	client := connect(proxy, "demo-tour")
	defer func() { _ = client.Close() }()
	for _, stop := range stops() {
		line := strings.TrimSpace(fmt.Sprintln(stop.command...))
		name, _, _ := strings.Cut(line, " ")
		fmt.Fprintf(out, "\n# %s\n> %s\n", stop.about, line)
		reply, err := client.Do(ctx, stop.command...).Result()
		refused := redis.HasErrorPrefix(err, "BIGKEY")
		if err != nil && !refused {
			return fmt.Errorf("%s: %w", line, err)
		}
		if refused != stop.refused || s.hasRun(name) != (stop.runsAs == name) || stop.runsAs != "" && !s.hasRun(stop.runsAs) {
			return fmt.Errorf("%s: the proxy did not treat it as the demo expects", line)
		}
		fmt.Fprintln(out, asInRedisCLI(reply, err))
		if stop.verdict != "" {
			fmt.Fprintf(out, "  => %s\n", stop.verdict)
		}
		time.Sleep(logDelay)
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

// invite prints what to try next.
func invite(out io.Writer, at Addresses) {
	fmt.Fprint(out, "\nA few sample applications now keep the proxy busy. Try:\n\n")
	if at.Admin != config.AdminOff {
		url := "http://" + reachable(at.Admin)
		if at.Token != "" {
			url = "http://demo:" + at.Token + "@" + reachable(at.Admin)
		}
		fmt.Fprintf(out, "  %s/\n  respguard report %s\n", url, url)
	}
	host, port, _ := net.SplitHostPort(reachable(at.Proxy))
	cli := "redis-cli -p " + port
	if host != "127.0.0.1" {
		cli += " -h " + host
	}
	fmt.Fprintf(out, "  %s HGETALL %s\n  %s HSCAN %s 0\n\nPress Ctrl-C to stop.\n", cli, cartKey, cli, cartKey)
}

// reachable turns an address for every interface into one that can be dialled.
func reachable(addr string) string {
	if host, port, _ := net.SplitHostPort(addr); net.ParseIP(host).IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return addr
}

func connect(proxy, name string) *redis.Client {
	options := address.Address{Network: "tcp", Addr: reachable(proxy)}.Options(nil)
	options.ClientName, options.PoolSize = name, 1
	options.DisableIdentity, options.IdentitySuffix = false, "demo"
	return redis.NewClient(options)
}
