package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/respguard/respguard/bench/rig"
	"github.com/respguard/respguard/internal/redis/resp"
	"github.com/respguard/respguard/test/launch"
)

// benchmark owns the servers of a run. The caller must close it, also if start fails.
type benchmark struct {
	*options
	rig     *rig.Rig
	build   launch.Build
	targets []*target
	// spare builds the dumps, and receives MIGRATE.
	spare *server
	dumps map[string]string
}

func (b *benchmark) start(ctx context.Context) (err error) {
	b.dumps = map[string]string{}
	b.rig, err = rig.New()
	if err != nil {
		return err
	}
	path, err := rig.FindBinary(b.redisServer)
	if err != nil {
		return fmt.Errorf("%w; install Redis, or give its path with --redis-server", err)
	}
	b.build, err = launch.Find(path)
	if err != nil {
		return err
	}
	binaries, err := b.findBinaries(ctx)
	if err != nil {
		return err
	}
	b.spare, err = startServer(ctx, b.build)
	if err != nil {
		return err
	}
	for _, name := range b.targetNames {
		t := &target{name: name, product: products[name], binary: binaries[products[name]]}
		t.server, err = startServer(ctx, b.build)
		if err != nil {
			return err
		}
		b.targets = append(b.targets, t)
		if name == noStall {
			if err := t.applyPolicy(ctx, b.policy); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *benchmark) findBinaries(ctx context.Context) (binaries map[rig.Product]string, err error) {
	binaries = map[rig.Product]string{}
	if slices.Contains(b.targetNames, predixy) {
		binaries[rig.Predixy], err = rig.FindBinary(b.predixy)
		if err != nil {
			return nil, fmt.Errorf("%w; --predixy gives its path", err)
		}
	}
	if slices.Contains(b.targetNames, defaults) || slices.Contains(b.targetNames, noStall) {
		binaries[rig.Respguard], err = rig.RespguardAt(ctx, b.respguard, filepath.Join(b.rig.Dir, "respguard"))
		if err != nil {
			return nil, fmt.Errorf("--respguard %s: %w", b.respguard, err)
		}
	}
	return binaries, nil
}

func (b *benchmark) close() {
	for _, t := range b.targets {
		t.server.stop()
	}
	if b.spare != nil {
		b.spare.stop()
	}
	if b.rig != nil {
		b.rig.Close()
	}
}

// try sends a way to each target, twice. The targets take turns, which fills the pause before the repeat.
func (b *benchmark) try(ctx context.Context, w *way) (trials []*trial, err error) {
	r, err := b.encode(ctx, w.send)
	if err != nil {
		return nil, err
	}
	for _, target := range b.targets {
		t := &trial{target: target}
		if t.product != rig.Direct {
			t.proxy, err = b.rig.StartProxy(ctx, t.product, t.binary, rig.Setup{Redis: t.server.Redis, YAML: t.policy, StockBuffers: true})
			if err != nil {
				return nil, fmt.Errorf("%s: %w", t.name, err)
			}
			defer t.proxy.Stop()
		}
		trials = append(trials, t)
	}
	for range 2 {
		if err := b.restore(ctx, w.data); err != nil {
			return nil, fmt.Errorf("restoring the data: %w", err)
		}
		for _, t := range trials {
			if err := t.send(ctx, w, r); err != nil {
				if t.proxy != nil {
					err = t.proxy.Explain(err)
				}
				return nil, fmt.Errorf("%s: %w", t.name, err)
			}
		}
	}
	for _, t := range trials {
		if err := t.readHits(); err != nil {
			return nil, err
		}
	}
	return trials, nil
}

func (b *benchmark) encode(ctx context.Context, c commands) (r request, err error) {
	host, port, _ := net.SplitHostPort(b.spare.Addrs[0])
	values := map[string]string{"spareHost": host, "sparePort": port}
	if strings.Contains(string(c), "$setDump") {
		values["setDump"], err = b.dump(ctx, set)
	}
	for words := range c.expand(b.elements, values) {
		r.bytes = append(r.bytes, resp.Command(words...)...)
		r.commands++
	}
	return r, err
}

// dump returns the dump of data's key, or nothing if it has none.
func (b *benchmark) dump(ctx context.Context, data *dataset) (_ string, err error) {
	if data.key != "" && b.dumps[data.key] == "" {
		b.dumps[data.key], err = b.spare.dump(ctx, data, b.elements)
	}
	return b.dumps[data.key], err
}

// restore puts data on every target's server at once.
func (b *benchmark) restore(ctx context.Context, data *dataset) error {
	dump, err := b.dump(ctx, data)
	if err != nil {
		return err
	}
	errs := make([]error, len(b.targets))
	var all sync.WaitGroup
	for i, t := range b.targets {
		all.Go(func() { errs[i] = t.server.restore(ctx, data, dump, b.elements) })
	}
	all.Wait()
	return errors.Join(errs...)
}
