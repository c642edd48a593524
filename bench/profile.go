package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/respguard/respguard/bench/rows"
)

// minProfile yields a few hundred samples.
const minProfile = 3 * time.Second

// profile saves a CPU profile from a run of its own, since profiling costs CPU.
func (l *local) profile(ctx context.Context, c *contender, row *rows.Row) error {
	setup := c.setup
	setup.Pprof = true
	proxy, err := l.rig.StartProxy(ctx, c.product, c.binary, setup)
	if err != nil {
		return err
	}
	defer proxy.Stop()

	window := windowFor(l.options, row)
	seconds := int(math.Ceil(max(window.Duration, minProfile).Seconds()))
	window.Duration = time.Duration(seconds) * time.Second
	path := filepath.Join(l.profileDir, row.Name+"."+c.name+".pprof")
	var fetch errgroup.Group
	window.Begin = func() {
		fetch.Go(func() error {
			return download(ctx, fmt.Sprintf("http://%s/debug/pprof/profile?seconds=%d", proxy.Admin, seconds), path)
		})
	}
	_, err = c.workload.Run(ctx, setup.Endpoint(proxy.Addr), window)
	if c.entry.Note != "" {
		c.entry.Note += "; "
	}
	c.entry.Note += "profile in " + path
	return errors.Join(err, fetch.Wait())
}

func download(ctx context.Context, url, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s: %.200q", url, response.Status, body)
	}
	return os.WriteFile(path, body, 0o600)
}
