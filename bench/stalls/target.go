package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/respguard/respguard/bench/rig"
)

// The names of the targets.
const (
	direct   = "direct"
	predixy  = "predixy"
	defaults = "defaults"
	noStall  = "no-stall"
)

var products = map[string]rig.Product{direct: rig.Direct, predixy: rig.Predixy, defaults: rig.Respguard, noStall: rig.Respguard}

// target is where a way is sent. Each has a server of its own, so that it sees
// neither the settings nor the SLOWLOG entries of another.
type target struct {
	name    string
	product rig.Product
	binary  string
	// policy is respguard's configuration, as YAML.
	policy string
	server *server
}

// applyPolicy does what the strict policy asks of an operator: it has respguard fix the server's settings.
func (t *target) applyPolicy(ctx context.Context, path string) error {
	policy, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("--policy: %w", err)
	}
	t.policy = string(policy)
	check := exec.CommandContext(ctx, t.binary, "check", "--fix", "--config", path, "--upstream", t.server.Addrs[0])
	check.Env = rig.Environ()
	if output, err := check.CombinedOutput(); err != nil {
		return fmt.Errorf("respguard check --fix: %w\n%s", err, output)
	}
	return nil
}
