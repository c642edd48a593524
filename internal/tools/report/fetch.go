// Package report reads the hits of running proxies and prints them as
// tables, as the exemptions that would let them through, or as throttles.
package report

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/respguard/respguard/internal/insight/admin"
	"github.com/respguard/respguard/internal/insight/draft"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/redis/keyname"
	"github.com/respguard/respguard/rules"
)

const (
	keysPath       = "/api/v1/keys"
	policyPath     = "/api/v1/policy"
	maxAnswerBytes = 256 << 20 // full tables are a few MiB
	maxAtOnce      = 16
	fetchTimeout   = 10 * time.Second
)

// Report is the sum of some proxies' hits.
type Report struct {
	Proxies []string `json:"proxies"` // those that answered, each once
	*hits.Snapshot

	throttles []draft.Throttle
}

// proxy is what was read from one admin server.
type proxy struct {
	address string
	hits    *hits.Snapshot
	policy  *rules.Policy // only if it was asked for
}

// Fetch reads every proxy. If some fail, it returns the sum of the others along
// with an error; if all do, no report.
func Fetch(ctx context.Context, addresses []string, token string) (*Report, error) {
	proxies, err := fetchAll(ctx, addresses, token, fetchHits)
	if len(proxies) == 0 {
		return nil, err
	}
	return sum(proxies), err
}

// FetchRefusals is Fetch, and also judges each proxy's hits by the policy that it has now.
func FetchRefusals(ctx context.Context, addresses []string, token string) (*Report, *Refusals, error) {
	proxies, err := fetchAll(ctx, addresses, token, fetchHitsAndPolicy)
	if len(proxies) == 0 {
		return nil, nil, err
	}
	refusals := refusalsOf(proxies) // first, since the sum takes the hits over
	return sum(proxies), refusals, err
}

func sum(proxies []*proxy) *Report {
	r := &Report{}
	var snapshots []*hits.Snapshot
	for _, p := range proxies {
		snapshots, r.Proxies = append(snapshots, p.hits), append(r.Proxies, p.address)
	}
	r.throttles = draft.Throttles(snapshots...)
	r.Snapshot = hits.Merge(snapshots...)
	return r
}

// fetchAll returns the proxies that answered, each once.
func fetchAll(ctx context.Context, addresses []string, token string, fetch func(context.Context, *url.URL, string) (*proxy, error)) ([]*proxy, error) {
	urls := make([]*url.URL, len(addresses))
	for i, address := range addresses {
		var err error
		if urls[i], err = parseAdminURL(address); err != nil {
			return nil, fmt.Errorf("admin address %d: %w", i+1, err)
		}
	}
	proxies, failures := make([]*proxy, len(urls)), make([]error, len(urls))
	var group errgroup.Group
	group.SetLimit(maxAtOnce)
	for i, u := range urls {
		group.Go(func() error {
			var err error
			if proxies[i], err = fetch(ctx, u, token); err != nil {
				failures[i] = fmt.Errorf("%s: %w", withoutLogin(u), err)
			}
			return nil
		})
	}
	_ = group.Wait() // the errors are in failures

	seen := map[string]bool{}
	var distinct []*proxy
	for _, p := range proxies {
		if p != nil && !seen[p.hits.Instance] { // two names for one proxy must not double its counts
			seen[p.hits.Instance] = true
			distinct = append(distinct, p)
		}
	}
	return distinct, errors.Join(failures...)
}

// parseAdminURL takes host:port, or any URL of the admin server as it is copied
// from a browser or a scrape config. Its errors never quote a password.
func parseAdminURL(address string) (*url.URL, error) {
	address = strings.TrimSpace(address)
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("expected host:port or an http(s) URL, such as http://127.0.0.1:9380")
	}
	path := u.Path
	for _, ending := range []string{"/", keysPath, "/metrics"} {
		path = strings.TrimSuffix(path, ending)
	}
	return &url.URL{Scheme: u.Scheme, User: u.User, Host: u.Host, Path: path}, nil
}

func withoutLogin(u *url.URL) string {
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

func fetchHits(ctx context.Context, u *url.URL, token string) (*proxy, error) {
	var s hits.Snapshot
	if err := get(ctx, u, keysPath, token, &s); err != nil {
		return nil, err
	}
	if s.Instance == "" {
		return nil, errors.New("this is not a respguard admin server")
	}
	return &proxy{address: withoutLogin(u), hits: &s}, nil
}

func fetchHitsAndPolicy(ctx context.Context, u *url.URL, token string) (*proxy, error) {
	p, err := fetchHits(ctx, u, token)
	if err != nil {
		return nil, err
	}
	var policy admin.Policy
	if err = get(ctx, u, policyPath, token, &policy); err == nil {
		p.policy, err = rules.Compile(policy.Config(p.hits.Redacted))
	}
	if err != nil {
		return nil, fmt.Errorf("reading its policy: %w", err)
	}
	return p, nil
}

func get(ctx context.Context, u *url.URL, path, token string, answer any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, withoutLogin(u)+path, http.NoBody)
	if err != nil {
		return err
	}
	if password, ok := u.User.Password(); ok {
		token = password
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	client := http.Client{
		Timeout:       fetchTimeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }, // keeps the token here
	}
	response, err := client.Do(request)
	if err != nil {
		return fmt.Errorf("no admin server answers: %w", errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	return decode(response, answer)
}

func decode(response *http.Response, answer any) error {
	if response.StatusCode == http.StatusUnauthorized {
		return errors.New("the admin token is missing or wrong: set RESPGUARD_ADMIN_TOKEN")
	}
	if response.StatusCode != http.StatusOK {
		start, _ := io.ReadAll(io.LimitReader(response.Body, 120))
		line, _, _ := strings.Cut(string(start), "\n")
		return fmt.Errorf("HTTP %d: %s", response.StatusCode, keyname.Printable(line))
	}
	if err := json.NewDecoder(http.MaxBytesReader(nil, response.Body, maxAnswerBytes)).Decode(answer); err != nil {
		return fmt.Errorf("this is not a respguard admin server, or its answer is damaged: %w", err)
	}
	return nil
}

// Count returns the exact number of hits with an action.
func (r *Report) Count(action hits.Action) uint64 {
	var n uint64
	for _, t := range r.Totals {
		if t.Action == action {
			n += t.Hits
		}
	}
	return n
}
