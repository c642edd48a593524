package main

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/respguard/respguard/bench/results"
	"github.com/respguard/respguard/bench/rig"
)

// program is a proxy to measure, or direct access.
type program struct {
	name    string
	product rig.Product
	binary  string
}

func (p program) role() results.Role {
	switch p.product {
	case rig.Respguard:
		return results.Subject
	case rig.Direct:
		return results.NoProxy
	case rig.HAProxy:
		return results.TCPPeer
	default:
		return results.RESPPeer
	}
}

var namedBuild = regexp.MustCompile(`^([\w.+-]+)=(.+)$`)

// findBuilds resolves each --respguard, and compiles those that are checkouts into dir.
func findBuilds(ctx context.Context, specs []string, dir string) (builds []program, err error) {
	for i, path := range specs {
		if path == "none" {
			continue
		}
		build := program{name: string(rig.Respguard), product: rig.Respguard}
		if named := namedBuild.FindStringSubmatch(path); named != nil {
			build.name, path = named[1], named[2]
		} else if len(specs) > 1 {
			build.name = fmt.Sprintf("respguard-%d", i+1)
		}
		if slices.Contains(allPeers, rig.Product(build.name)) || slices.ContainsFunc(builds, func(b program) bool { return b.name == build.name }) {
			return nil, fmt.Errorf("--respguard: the name %q is taken", build.name)
		}
		build.binary, err = rig.RespguardAt(ctx, path, filepath.Join(dir, fmt.Sprint("respguard-", i)))
		if err != nil {
			return nil, fmt.Errorf("--respguard %s: %w", path, err)
		}
		builds = append(builds, build)
	}
	return builds, nil
}

// findPeers resolves the peers that are wanted, and names those that are not installed.
func findPeers(o *options) (peers []program, missing []string, err error) {
	for _, product := range allPeers {
		binary, wanted := o.peers[product]
		if !wanted {
			continue
		}
		if product != rig.Direct {
			binary, err = rig.FindBinary(binary)
			if err != nil && o.peersNamed {
				return nil, nil, fmt.Errorf("%w; --%s gives its path", err, product)
			} else if err != nil {
				missing = append(missing, string(product))
				continue
			}
		}
		peers = append(peers, program{name: string(product), product: product, binary: binary})
	}
	return peers, missing, nil
}
