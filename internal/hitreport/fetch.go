// Package hitreport reads the hits of running proxies and prints them as
// tables, or as the exemptions that would let them through.
package hitreport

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

	"github.com/respguard/respguard/internal/hits"
	"github.com/respguard/respguard/internal/keyname"
)

const (
	keysPath       = "/api/v1/keys"
	maxAnswerBytes = 256 << 20 // full tables are a few MiB
	maxAtOnce      = 16
	fetchTimeout   = 10 * time.Second
)

// Report is the sum of some proxies' hits.
type Report struct {
	Proxies []string `json:"proxies"` // those that answered, each once
	*hits.Snapshot
}

// Fetch reads every proxy. If some fail, it returns the sum of the others along
// with an error; if all do, no report.
func Fetch(ctx context.Context, addresses []string, token string) (*Report, error) {
	urls := make([]*url.URL, len(addresses))
	for i, address := range addresses {
		var err error
		if urls[i], err = parseAdminURL(address); err != nil {
			return nil, fmt.Errorf("admin address %d: %w", i+1, err)
		}
	}
	snapshots, failures := make([]*hits.Snapshot, len(urls)), make([]error, len(urls))
	var group errgroup.Group
	group.SetLimit(maxAtOnce)
	for i, u := range urls {
		group.Go(func() error {
			var err error
			if snapshots[i], err = fetchOne(ctx, u, token); err != nil {
				failures[i] = fmt.Errorf("%s: %w", withoutLogin(u), err)
			}
			return nil
		})
	}
	_ = group.Wait() // the errors are in failures

	r, seen := &Report{}, map[string]bool{}
	var distinct []*hits.Snapshot
	for i, s := range snapshots {
		if s != nil && !seen[s.Instance] { // two names for one proxy must not double its counts
			seen[s.Instance] = true
			distinct, r.Proxies = append(distinct, s), append(r.Proxies, withoutLogin(urls[i]))
		}
	}
	if len(distinct) == 0 {
		return nil, errors.Join(failures...)
	}
	r.Snapshot = hits.Merge(distinct...)
	return r, errors.Join(failures...)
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

func fetchOne(ctx context.Context, u *url.URL, token string) (*hits.Snapshot, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, withoutLogin(u)+keysPath, http.NoBody)
	if err != nil {
		return nil, err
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
		return nil, fmt.Errorf("no admin server answers: %w", errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	return decode(response)
}

func decode(response *http.Response) (*hits.Snapshot, error) {
	if response.StatusCode == http.StatusUnauthorized {
		return nil, errors.New("the admin token is missing or wrong: set RESPGUARD_ADMIN_TOKEN")
	}
	if response.StatusCode != http.StatusOK {
		start, _ := io.ReadAll(io.LimitReader(response.Body, 120))
		line, _, _ := strings.Cut(string(start), "\n")
		return nil, fmt.Errorf("HTTP %d: %s", response.StatusCode, keyname.Printable(line))
	}
	var s hits.Snapshot
	if err := json.NewDecoder(http.MaxBytesReader(nil, response.Body, maxAnswerBytes)).Decode(&s); err != nil {
		return nil, fmt.Errorf("this is not a respguard admin server, or its answer is damaged: %w", err)
	}
	if s.Instance == "" {
		return nil, errors.New("this is not a respguard admin server")
	}
	return &s, nil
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
