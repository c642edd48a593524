package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/respguard/respguard/bench/results"
	"github.com/respguard/respguard/bench/rig"
)

const mainPackage = "github.com/respguard/respguard/cmd/respguard"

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

// findBinary returns an absolute path, since each server runs in a directory of its own.
func findBinary(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil && !strings.Contains(name, "/") {
		// Debian keeps both peers where only root's PATH looks.
		if inSbin, sbinErr := exec.LookPath("/usr/sbin/" + name); sbinErr == nil {
			return inSbin, nil
		}
	}
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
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
		build.binary, err = binaryAt(ctx, path, filepath.Join(dir, fmt.Sprint("respguard-", i)))
		if err != nil {
			return nil, fmt.Errorf("--respguard %s: %w", path, err)
		}
		builds = append(builds, build)
	}
	return builds, nil
}

func binaryAt(ctx context.Context, path, output string) (string, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return findBinary(path)
	case !info.IsDir():
		return filepath.Abs(path)
	}
	build := exec.CommandContext(ctx, "go", "build", "-o", output, mainPackage)
	build.Dir, build.Env = path, append(os.Environ(), "CGO_ENABLED=0")
	if log, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, log)
	}
	return output, nil
}

// findPeers resolves the peers that are wanted, and names those that are not installed.
func findPeers(o *options) (peers []program, missing []string, err error) {
	for _, product := range allPeers {
		binary, wanted := o.peers[product]
		if !wanted {
			continue
		}
		if product != rig.Direct {
			binary, err = findBinary(binary)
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
