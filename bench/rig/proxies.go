package rig

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"text/template"

	"github.com/respguard/respguard/bench/load"
	"github.com/respguard/respguard/test/launch"
)

// Product is a kind of proxy.
type Product string

// The products compared. Direct is no proxy at all.
const (
	Direct    Product = "direct"
	Respguard Product = "respguard"
	HAProxy   Product = "haproxy"
	Twemproxy Product = "twemproxy"
	Predixy   Product = "predixy"
)

// Setup is what a proxy must do for one row.
type Setup struct {
	Redis *Redis
	// TLS, if set, is served to clients.
	TLS *Certificate
	// Clients is the most connections that the load holds.
	Clients int
	// PayloadBytes is the size of a typical request or reply. Peers size
	// their buffers by it, unless they are to keep the StockBuffers that they ship with.
	PayloadBytes int
	StockBuffers bool

	// The rest is for respguard only.
	Mirror  *Redis
	YAML    string
	NoAdmin bool
	Pprof   bool
}

// Lacks says why a product cannot run a load that must be routed to shards, or uses TLS; it is empty if it can.
func (p Product) Lacks(routed, tls bool) string {
	switch {
	case routed && p != Respguard && p != Predixy:
		return "does not route to a Cluster"
	case tls && p != Respguard && p != HAProxy:
		return "does not terminate TLS"
	}
	return ""
}

// Each proxy has one thread, no time limits, and logs nothing per command.
var configs = map[Product]string{
	Respguard: `pprof: {{.Pprof}}
{{with .TLS}}tls: {cert: {{printf "%q" .File}}, key: {{printf "%q" .File}}}
{{end}}{{with .Mirror}}mirror: {{(index .Nodes 0).Addr}}
{{end}}{{.YAML}}`,

	HAProxy: `global
  nbthread 1
  maxconn {{.MaxConns}}
  tune.bufsize {{.Buffer}}
{{- if .TLS}}
  ssl-default-bind-ciphersuites TLS_AES_128_GCM_SHA256
{{- end}}
listen redis
  mode tcp
  timeout connect 30s
  timeout client 1h
  timeout server 1h
  bind {{.Listen}}{{with .TLS}} ssl crt {{printf "%q" .File}}{{end}}
  server redis {{.Upstream}}
`,

	Twemproxy: `redis:
  listen: {{.Listen}}
  redis: true
  preconnect: true
  backlog: 4096
  hash: fnv1a_64
  distribution: modula
{{- with .Redis.Password}}
  redis_auth: {{.}}
{{- end}}
  servers:
   - {{.Upstream}}:1
`,

	Predixy: `Bind {{.Listen}}
WorkerThreads 1
ClientTimeout 0
BufSize {{.Buffer}}
LogVerbSample 0
LogDebugSample 0
LogInfoSample 0
LogNoticeSample 0
Authority {
  Auth {{.Redis.Password}} {
    Mode write
  }
}
{{if .Cluster -}}
ClusterServerPool {
  Servers {
{{- range .Redis.Addrs}}
    + {{.}}
{{- end}}
  }
}
{{else -}}
StandaloneServerPool {
{{- with .Redis.Password}}
  Password {{.}}
{{- end}}
  RefreshMethod fixed
  Group redis {
    + {{.Upstream}}
  }
}
{{end}}`,
}

// bufferBytes is the size of a peer's buffers that measures best on the payload.
func (p Product) bufferBytes(setup Setup) int {
	switch {
	case setup.StockBuffers:
	case setup.PayloadBytes >= 16<<10:
		return 256 << 10
	case setup.PayloadBytes >= 512:
		return 16 << 10
	case p == Twemproxy:
		// It copies the rest of a buffer after each message of a pipeline.
		return 2 << 10
	}
	if p == Predixy {
		return 4 << 10
	}
	return 16 << 10
}

// StartProxy starts a proxy on the proxy's core, and waits until it serves.
func (r *Rig) StartProxy(ctx context.Context, product Product, binary string, setup Setup) (*Process, error) {
	maxConns := setup.Clients + 100
	if files := 2*maxConns + 100; product == HAProxy && uint64(files) > r.maxFiles {
		return nil, fmt.Errorf("needs %d descriptors, and the limit is %d", files, r.maxFiles)
	}
	var ports []*launch.Port
	defer func() { releaseAll(ports) }() // unless the process has taken them over
	for range 2 {
		port, err := launch.ReservePort()
		if err != nil {
			return nil, err
		}
		ports = append(ports, port)
	}
	listen, admin, adminPort := ports[0].Addr(), ports[1].Addr(), strconv.Itoa(ports[1].Number)
	if setup.NoAdmin {
		admin = "off"
	}
	upstream, buffer := setup.Redis.Addrs[0], product.bufferBytes(setup)
	var config strings.Builder
	err := template.Must(template.New("").Parse(configs[product])).Execute(&config, struct {
		Setup
		Listen, Upstream string
		MaxConns, Buffer int
		Cluster          bool
	}{
		Setup: setup, Listen: listen, Upstream: upstream, MaxConns: maxConns, Buffer: buffer,
		Cluster: setup.Redis.Backend == Cluster,
	})
	if err != nil {
		return nil, err
	}
	if setup.Redis.Password != "" {
		upstream = "redis://:" + setup.Redis.Password + "@" + upstream
	}
	args := map[Product][]string{
		Respguard: {"serve", "--threads", "1", "--listen", listen, "--upstream", upstream, "--admin", admin, "--config", configFile},
		HAProxy:   {"-db", "-f", configFile},
		Twemproxy: {"-c", configFile, "-m", strconv.Itoa(buffer), "-a", launch.Host, "-s", adminPort, "-o", "/dev/stderr", "-v", "4"},
		Predixy:   {configFile},
	}[product]
	p, err := r.start(ctx, command{binary: binary, args: args, config: config.String(), addr: listen, cores: r.proxyCores})
	if err != nil {
		return nil, err
	}
	p.Admin = admin
	p.ports, ports = ports, nil
	if err := p.await(ctx, func() error { return serves(ctx, setup.Endpoint(listen)) }); err != nil {
		p.Stop()
		return nil, err
	}
	return p, nil
}

// Endpoint is how the load reaches the proxy that listens on addr.
func (s Setup) Endpoint(addr string) load.Endpoint {
	to := s.Redis.Endpoint(addr)
	if s.TLS != nil {
		to.TLS = s.TLS.Client
	}
	return to
}

// serves reads a missing key on each shard of a Cluster.
func serves(ctx context.Context, to load.Endpoint) error {
	conn, err := load.Dial(ctx, to)
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, key := range []string{"a", "b", "c"} {
		if reply, err := conn.Do("GET", key); err != nil {
			return err
		} else if !reply.Null {
			return errors.New("answered with a value for a missing key")
		}
	}
	return nil
}
