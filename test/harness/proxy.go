package harness

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/respguard/respguard/test/redistest"
)

const anyLoopbackPort = "127.0.0.1:0"

// Options says how to run `respguard serve`.
type Options struct {
	Upstream string   // required, so that no test reaches a server that it did not start
	Listen   string   // default: a free loopback port
	Admin    string   // default: a free loopback port
	Threads  int      // default: 1, so that clients meet on one link
	Config   string   // YAML for a config file; none if empty
	Flags    []string // further flags
	Env      []string // further variables, as NAME=value
	// Slow leaves the rule slow at its default. It is otherwise off unless a config file names it, since
	// on a loaded machine any command can be slow, and add to the hits, commands and connections.
	Slow    bool
	Plain   bool   // build without the race detector, to measure memory
	Program string // another build of respguard, or a script that runs it; default: Binary
}

// Proxy is a running `respguard serve`.
type Proxy struct {
	*Process
	Addr       string   // the first listening address
	Addrs      []string // all of them
	Admin      string   // host:port of the admin server
	ConfigPath string   // empty without Options.Config
}

// Start runs the proxy and waits until it listens.
func Start(t testing.TB, o Options) *Proxy {
	t.Helper()
	if o.Upstream == "" {
		t.Fatal("harness.Options.Upstream is required")
	}
	p := &Proxy{}
	args := []string{
		"serve", "--upstream", o.Upstream,
		"--listen", cmp.Or(o.Listen, anyLoopbackPort),
		"--admin", cmp.Or(o.Admin, anyLoopbackPort),
		"--threads", strconv.Itoa(cmp.Or(o.Threads, 1)),
	}
	if o.Config != "" {
		p.ConfigPath = filepath.Join(t.TempDir(), "respguard.yml")
		replaceFile(t, p.ConfigPath, o.Config)
		args = append(args, "--config", p.ConfigPath)
	}
	if !o.Slow && !strings.Contains(o.Config, "slow:") && !slices.Contains(o.Flags, "--config") {
		o.Env = append([]string{"RESPGUARD_RULES_SLOW_ACTION=off"}, o.Env...)
	}
	if o.Program == "" {
		o.Program = binary(t, o.Plain)
	}
	p.Process = spawn(t, o.Program, append(args, o.Flags...), o.Env)

	line := p.WaitLog(Fields{"msg": "listening"})
	addrs, _ := line["listen"].([]any)
	if len(addrs) == 0 {
		t.Fatalf("no listening address in %v", line)
	}
	for _, addr := range addrs {
		p.Addrs = append(p.Addrs, fmt.Sprint(addr))
	}
	p.Addr, p.Admin = p.Addrs[0], line.Text("admin")
	return p
}

// Front starts a Redis server with the given arguments, and a proxy in front of it.
func Front(t testing.TB, o Options, serverArgs ...string) (*redistest.Server, *Proxy) {
	t.Helper()
	server := redistest.Start(t, serverArgs...)
	o.Upstream = server.Addr
	return server, Start(t, o)
}

// Dial opens a raw connection to the proxy.
func (p *Proxy) Dial() *redistest.Conn {
	p.t.Helper()
	return redistest.Dial(p.t, p.Addr)
}

// Client returns a go-redis client that never retries, and so hides no failure.
func (p *Proxy) Client() *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: p.Addr, MaxRetries: -1, ReadTimeout: Timeout})
	p.t.Cleanup(func() { _ = client.Close() })
	return client
}

// WriteConfig replaces the config file atomically.
func (p *Proxy) WriteConfig(yaml string) {
	p.t.Helper()
	if p.ConfigPath == "" {
		p.t.Fatal("the proxy was started without Options.Config")
	}
	replaceFile(p.t, p.ConfigPath, yaml)
}

// Reload replaces the config file and sends SIGHUP. It does not wait for the effect.
func (p *Proxy) Reload(yaml string) {
	p.t.Helper()
	p.WriteConfig(yaml)
	p.Signal(syscall.SIGHUP)
}

func replaceFile(t testing.TB, path, text string) {
	t.Helper()
	if err := os.WriteFile(path+".new", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		t.Fatal(err)
	}
}

// Get fetches a path from the admin server.
func (p *Proxy) Get(path string) (status int, body string) {
	p.t.Helper()
	client := http.Client{Timeout: Timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get("http://" + p.Admin + path)
	if err != nil {
		p.t.Fatalf("GET %s: %v", path, err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		p.t.Fatalf("GET %s: %v", path, err)
	}
	return response.StatusCode, string(text)
}

// Metrics holds samples by series, as in `name{label="value"}`.
type Metrics map[string]float64

// Metrics scrapes the admin server.
func (p *Proxy) Metrics() Metrics {
	p.t.Helper()
	status, body := p.Get("/metrics")
	if status != http.StatusOK {
		p.t.Fatalf("/metrics answered %d: %s", status, body)
	}
	samples := Metrics{}
	for line := range strings.Lines(body) {
		space := strings.LastIndexByte(line, ' ')
		if space < 0 || line[0] == '#' {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
		if err != nil {
			p.t.Fatalf("metric line %q: %v", line, err)
		}
		samples[line[:space]] = value
	}
	return samples
}

// Sum adds up the series of one metric that have all the labels, each given as `label="value"`.
func (m Metrics) Sum(name string, labels ...string) float64 {
	var sum float64
	for series, value := range m {
		seriesName, rest, _ := strings.Cut(series, "{")
		lacks := func(label string) bool { return !strings.Contains(","+rest, ","+label) }
		if seriesName == name && !slices.ContainsFunc(labels, lacks) {
			sum += value
		}
	}
	return sum
}

// Metric scrapes the admin server and returns Metrics.Sum.
func (p *Proxy) Metric(name string, labels ...string) float64 {
	p.t.Helper()
	return p.Metrics().Sum(name, labels...)
}

// WaitMetric waits until Metric has the wanted value.
func (p *Proxy) WaitMetric(want float64, name string, labels ...string) {
	p.t.Helper()
	p.waitFor(fmt.Sprint(name, labels, " to be ", want), func() bool { return p.Metric(name, labels...) == want })
}
