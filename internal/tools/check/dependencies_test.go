package check_test

import (
	"testing"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/tools/check"
	"github.com/respguard/respguard/test/redistest"
)

func TestStepsNeedTransactions(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	cfg := configFor(s)
	cfg.Upstream.Username, cfg.Upstream.Password = "app", "secret"
	for _, denied := range []string{"watch", "multi", "exec", "getrange"} {
		do(t, s, "ACL SETUSER app reset on >secret ~* +@all -"+denied)
		cfg.Rules.BigRead.Action = config.Block
		expect(t, servers(t, cfg), "!warn permissions")
		cfg.Rules.BigRead.Action = config.Paginate
		expect(t, servers(t, cfg), "paginate would run in steps may be refused fix: ACL SETUSER app +"+denied+" ", "0 failures")
		if admin := configFor(s); s.AtLeast(7, 0) {
			admin.Rules = cfg.Rules
			expect(t, servers(t, admin), "ACL SETUSER app +"+denied+" ", "!user default may not")
		}
	}
}

func TestBigWriteNeedsLengths(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	do(t, s, "ACL SETUSER app on >secret ~* +ltrim +zremrangebyscore +zcard +multi +exec +watch")
	cfg := configFor(s)
	cfg.Upstream.Username, cfg.Upstream.Password = "app", "secret"
	expect(t, servers(t, cfg), "may not run LLEN: big writes")
	cfg.Rules.BigWrite.Action = config.Gradual
	expect(t, servers(t, cfg), "+llen", "+zcount", "+zremrangebyrank", "gradual would run in steps", "!+zlexcount")
	cfg.Rules.BigWrite.Action = config.Off
	expect(t, servers(t, cfg), "!warn permissions")
}

// Without MULTI, the commands that are asked about do run.
func TestPermissionTestsChangeNoData(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	do(t, s, "SET bystander v", "ACL SETUSER app on >secret ~* +@all -@transaction -@read -memory -unlink")
	cfg := configFor(s)
	cfg.Upstream.Username, cfg.Upstream.Password = "app", "secret"
	cfg.Rules.BigRead.Action, cfg.Rules.BigWrite.Action = config.Paginate, config.Gradual
	expect(t, servers(t, cfg), "user app may not run")
	if keys := s.Client().Keys(t.Context(), "*").Val(); len(keys) != 1 || keys[0] != "bystander" {
		t.Errorf("the keys are %q", keys)
	}
}

func TestExplainKnowsWhetherExpiryIsLazy(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	do(t, s, "SETRANGE big 100000 x")
	for setting, want := range map[string]string{"no": "rewrite", "yes": "pass"} {
		do(t, s, "CONFIG SET lazyfree-lazy-expire "+setting)
		args, _ := check.SplitCommand("EXPIRE big 0")
		if got, err := check.Explain(t.Context(), configFor(s), args, check.Asker{}); err != nil || got.Action != want {
			t.Errorf("with %s: got %+v, %v", setting, got, err)
		}
	}
}
