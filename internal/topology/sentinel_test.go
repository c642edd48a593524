package topology

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/respguard/respguard/test/redistest"
)

func TestBallot(t *testing.T) {
	old, promoted, down := Node{Addr: "old"}, Node{Addr: "promoted"}, sentinelAnswer{err: errors.New("down")}
	b, now := make(ballot, 3), time.Now()
	step := func(why string, sentinel int, o sentinelAnswer, want Node) {
		t.Helper()
		now = now.Add(time.Second)
		b.record(sentinel, o, now)
		if got, _ := b.winner(now); got != want {
			t.Fatalf("%s: got %v", why, got)
		}
	}
	step("nobody knows", 0, down, Node{})
	step("one is enough", 1, sentinelAnswer{primary: old, epoch: 4}, old)
	step("a higher epoch wins", 0, sentinelAnswer{primary: promoted, epoch: 5}, promoted)
	step("even against a majority", 2, sentinelAnswer{primary: old, epoch: 4}, promoted)
	step("and when its sentinel dies", 0, down, promoted)
	step("and another", 1, down, promoted)
	now = now.Add(forgetAfter)
	step("for as long as only a minority answers", 2, sentinelAnswer{primary: old, epoch: 4}, promoted)
	step("a majority that insists is believed", 1, sentinelAnswer{primary: old, epoch: 4}, old)
	step("at one epoch, the latest change wins", 2, sentinelAnswer{primary: promoted, epoch: 4}, promoted)
}

func TestSentinelsChoiceIsConfirmed(t *testing.T) {
	t.Parallel()
	first := redistest.Start(t)
	second := redistest.StartReplica(t, first)
	sentinels := redistest.StartSentinels(t, 2, "main", first, "requirepass watch")
	sentinels[0].Freeze()
	cfg := configFor(t, "redis+sentinel://"+sentinels[0].Addr+","+sentinels[1].Addr+"/main")
	track(t, cfg).awaitLog("sentinel.password")

	cfg = configFor(t, cfg.Upstream.String())
	cfg.Sentinel.Password = "watch"
	tr := track(t, cfg)
	tr.await(first)

	// Setting the master up anew makes no announcement, so only polling can see it.
	do(t, sentinels[1], "SENTINEL", "REMOVE", "main")
	do(t, sentinels[1], "SENTINEL", "MONITOR", "main", "127.0.0.1", second.Port, 2)
	tr.awaitLog("it says that it is a replica")
	if tr.Current().Known {
		t.Fatalf("commands may go to %v", tr.Current().Nodes)
	}
	do(t, second, "REPLICAOF", "NO", "ONE")
	m := tr.await(second)

	sentinels[1].Kill()
	tr.awaitLog("refused")
	if tr.Current() != m || tr.Ready() != nil {
		t.Errorf("without sentinels: %+v, %v", tr.Current(), tr.Ready())
	}
}

func TestSentinelWithTLSAndRestrictedUsers(t *testing.T) {
	t.Parallel()
	pki, port := redistest.NewPKI(t), strconv.Itoa(redistest.FreePort(t))
	primary := redistest.Start(t)
	do(t, primary, "ACL", "SETUSER", "proxy", "on", ">data")
	redistest.StartSentinels(t, 1, "main", primary,
		"tls-port "+port, "tls-cert-file "+pki.ServerCert, "tls-key-file "+pki.ServerKey, "tls-ca-cert-file "+pki.CA,
		"user watcher on >watch allchannels +subscribe +sentinel|get-master-addr-by-name")
	cfg := configFor(t, "redis+sentinel://proxy:data@127.0.0.1:"+port+"/main")
	cfg.Sentinel.Username, cfg.Sentinel.Password = "watcher", "watch"
	cfg.Sentinel.CA, cfg.Sentinel.Cert, cfg.Sentinel.Key = pki.CA, pki.ClientCert, pki.ClientKey
	tr := track(t, cfg)
	if tr.await(primary); tr.Ready() != nil {
		t.Error(tr.Ready())
	}
}
