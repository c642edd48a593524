package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/respguard/respguard/bench/load"
	"github.com/respguard/respguard/bench/results"
	"github.com/respguard/respguard/bench/rig"
	"github.com/respguard/respguard/bench/rows"
	"github.com/respguard/respguard/internal/redis/address"
)

// remote runs rows on the user's endpoint. It touches only keys under its own
// prefix, and removes them when it is done with them or is interrupted.
type remote struct {
	*options
	to      load.Endpoint
	name    string
	prefix  string
	skipped []string
	// data is what may be on the server.
	data []rows.Dataset
}

func newRemote(ctx context.Context, o *options) (venue, error) {
	addr, err := address.Parse(o.target)
	if err != nil {
		return nil, fmt.Errorf("--target: %w", err)
	}
	if len(addr.Sentinels) > 0 {
		return nil, errors.New("--target takes the address of a server or a proxy, not of sentinels")
	}
	r := &remote{
		options: o, name: addr.String(), prefix: "bench:" + rand.Text()[:10] + ":",
		to: load.Endpoint{Network: addr.Network, Addr: addr.Addr, Username: addr.Username, Password: addr.Password, DB: addr.DB},
	}
	if addr.TLS {
		host, _, _ := net.SplitHostPort(addr.Addr)
		r.to.TLS = &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	}
	o.rows = slices.DeleteFunc(o.rows, func(row *rows.Row) bool {
		why := r.obstacle(row)
		if why != "" {
			r.skipped = append(r.skipped, row.Name+" ("+why+")")
		}
		return why != ""
	})
	if len(o.rows) == 0 {
		return nil, errors.New("no chosen row can run on a --target: " + strings.Join(r.skipped, ", "))
	}
	conn, err := load.Dial(ctx, r.to)
	if err == nil {
		defer conn.Close()
		_, err = conn.Do("GET", r.prefix)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", r.name, err)
	}
	return r, nil
}

func (r *remote) obstacle(row *rows.Row) string {
	switch {
	case !row.Portable():
		return "needs servers that the benchmark starts"
	case row.Stalls && !slices.Contains(r.patterns, row.Name):
		return "stalls an unguarded Redis, so runs only when named"
	case row.Backend == rig.WithPassword && r.to.Password == "":
		return "needs a password in the address"
	}
	return ""
}

func (r *remote) describe(_ context.Context, report *results.Report) {
	report.Notes = append(report.Notes, fmt.Sprintf("The load went to %s, on keys under %q.", r.name, r.prefix))
	if len(r.skipped) > 0 {
		report.Notes = append(report.Notes, "Left out: "+strings.Join(r.skipped, ", ")+".")
	}
}

func (r *remote) measure(ctx context.Context, row *rows.Row) ([]*results.Entry, error) {
	if wanted := row.Datasets(); !slices.Equal(r.data, wanted) {
		if err := r.close(); err != nil {
			return nil, err
		}
		for _, d := range wanted {
			r.data = append(r.data, d)
			if err := load.Bulk(ctx, r.to, false, d.Fill(r.prefix)); err != nil {
				return nil, fmt.Errorf("filling %s: %w", r.name, err)
			}
		}
	}
	entry := &results.Entry{Name: r.name, Role: results.Subject}
	workload := row.Build(r.prefix)
	for round := 0; round < r.rounds && entry.Failure == ""; round++ {
		outcome, err := workload.Run(ctx, r.to, windowFor(r.options, row))
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		record(entry, clientSample(outcome), outcome.Note, err)
	}
	return []*results.Entry{entry}, nil
}

// close removes the data. It has a context of its own, to outlast an interrupt.
func (r *remote) close() (err error) {
	for _, d := range r.data {
		err = errors.Join(err, load.Bulk(context.Background(), r.to, false, d.Clear(r.prefix)))
	}
	r.data = nil
	if err != nil {
		return fmt.Errorf("keys under %q may be left on %s: %w", r.prefix, r.name, err)
	}
	return nil
}
