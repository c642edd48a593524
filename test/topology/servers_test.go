package topology

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/respguard/respguard/test/harness"
	"github.com/respguard/respguard/test/redistest"
)

// takeAllSlots makes a Cluster of one node.
func takeAllSlots(t *testing.T, node *redistest.Server) {
	t.Helper()
	command := []any{"CLUSTER", "ADDSLOTS"}
	for slot := range 16384 {
		command = append(command, slot)
	}
	do(t, node, command...)
	harness.Eventually(t, "the Cluster to be up", func() bool { return strings.Contains(do(t, node, "CLUSTER", "INFO"), "cluster_state:ok") })
}

func TestOneShardKeepsAllBitsOfItsScanCursor(t *testing.T) {
	t.Parallel()
	const widest = "18446744073709551615"
	// No server that can be run here gives such cursors, so this one stands in for a managed service.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		_ = redcon.Serve(listener, func(c redcon.Conn, command redcon.Command) {
			switch words := strings.ToUpper(fmt.Sprintf("%s", command.Args)); {
			case strings.HasPrefix(words, "[HELLO"):
				c.WriteRaw([]byte(array(bulk("mode"), bulk("cluster"))))
			case words == "[CLUSTER SLOTS]":
				port := fmt.Sprintf(":%d\r\n", listener.Addr().(*net.TCPAddr).Port)
				c.WriteRaw([]byte(array(array(":0\r\n", ":16383\r\n", array(bulk("127.0.0.1"), port, bulk("id"))))))
			case words == "[SCAN 0]":
				c.WriteRaw([]byte(array(bulk(widest), array(bulk("first")))))
			case words == "[SCAN "+widest+"]":
				c.WriteRaw([]byte(array(bulk("0"), array(bulk("last")))))
			default:
				c.WriteError("ERR unknown command")
			}
		}, nil, nil)
	}()
	c := harness.Start(t, harness.Options{Upstream: listener.Addr().String()}).Dial()
	harness.Expect(t, c, "CLUSTER MYID ; SCAN 0 ; SCAN "+widest,
		"$40", array(bulk(widest), array(bulk("first"))), array(bulk("0"), array(bulk("last"))))
}

func TestRedirectToAnUnknownEndpoint(t *testing.T) {
	t.Parallel()
	if !redistest.Installed(t).AtLeast(7, 0) {
		t.Skip("before 7.0, a node always announces an IP address")
	}
	// These nodes prefer host names and have none, so their redirects read "ASK 3300 ?:port".
	args := []string{"--cluster-enabled", "yes", "--cluster-preferred-endpoint-type", "hostname"}
	old, added := redistest.Start(t, args...), redistest.Start(t, args...)
	takeAllSlots(t, old)
	do(t, old, "CLUSTER", "MEET", "127.0.0.1", added.Port)
	harness.Eventually(t, "the nodes to meet", func() bool {
		return strings.Contains(do(t, added, "CLUSTER", "INFO"), "cluster_state:ok") &&
			strings.Contains(do(t, old, "CLUSTER", "NODES"), do(t, added, "CLUSTER", "MYID"))
	})
	for _, node := range []*redistest.Server{old, added} {
		do(t, node, "ACL", "SETUSER", "blind", "on", ">secret", "+@all", "-cluster|nodes")
	}
	c := harness.Start(t, harness.Options{Upstream: old.Addr}).Dial()
	blind := harness.Start(t, harness.Options{Upstream: "redis://blind:secret@" + old.Addr}).Dial()
	harness.Must(t, c, `SET {b}k v ; EVAL "for i = 1, 10001 do redis.call('HSET', KEYS[1], i, i) end" 1 {b}big`)

	m := beginMigration(t, &redistest.Cluster{Primaries: []*redistest.Server{old, added}}, slots[0], 0, 1)
	m.move("{b}k")
	m.move("{b}big")
	harness.Expect(t, redistest.Dial(t, old.Addr), "GET {b}k", fmt.Sprintf("-ASK %d ?:%d", slots[0], added.Port))
	harness.Expect(t, c, "GET {b}k ; INCR {b}n ; INCR {b}n ; HGETALL {b}big", bulk("v"), ":1", ":2", "-BIGKEY")
	harness.Expect(t, blind, "GET {b}k ; PING", fmt.Sprintf("-ERR %s redirects slot %d to a node with an unknown endpoint", old.Addr, slots[0]), "+PONG")

	m.finish()
	harness.Expect(t, c, "GET {b}k", bulk("v"))
	harness.Expect(t, blind, "GET {b}k", bulk("v"))
}

func TestClusterIsRecognisedWithoutHELLO(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, 2, 0, "--rename-command", "HELLO", "")
	c := harness.Start(t, harness.Options{Upstream: cluster.Primaries[0].Addr}).Dial()
	harness.Expect(t, c, "MSET {a}k 1 {b}k 2 ; DBSIZE", ok, ":2")
}

func TestTLSClusterThatAnnouncesAddressesNamesTheSetting(t *testing.T) {
	t.Parallel()
	const advice = `set upstream_tls.server_name to a name in the certificate, such as "localhost"`
	pki := redistest.NewPKI(t)
	pki.Issue("server", "localhost")
	node := redistest.StartTLS(t, pki, "--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-announce-ip", "127.0.0.1")
	takeAllSlots(t, node)
	o := harness.Options{
		Upstream: fmt.Sprint("rediss://localhost:", node.Port),
		Config:   fmt.Sprintf("timeouts: {hold: 1s}\nupstream_tls: {ca: %q}", pki.CA),
	}
	p := harness.Start(t, o)
	p.WaitLog(harness.Fields{"msg": "following a Cluster"})
	for where, text := range map[string]string{
		"the client": p.Dial().Do("GET", "k"),
		"the log":    p.WaitLog(harness.Fields{"msg": "upstream link failed"}).Text("error"),
		"check":      harness.Run(t, "check", "--upstream", o.Upstream, "--config", p.ConfigPath).Stdout,
	} {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), advice) {
			t.Errorf("%s has %q", where, text)
		}
	}

	o.Env = []string{"RESPGUARD_UPSTREAM_TLS_SERVER_NAME=localhost"}
	harness.Expect(t, harness.Start(t, o).Dial(), "SET k v", ok)
}
