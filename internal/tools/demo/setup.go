package demo

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"slices"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/redis/address"
)

// Configure sets where the demo's proxy listens. An empty address means the one
// in cfg, or a free port if that is taken.
func Configure(cfg *config.Config, listen, admin string) error {
	addr, _, err := freeAddress(listen, cfg.Listen[0].Addr)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	cfg.Listen = []address.Address{{Network: "tcp", Addr: addr}}
	cfg.TrustRemoteClients = true      // as in a container; the store holds nothing to protect
	cfg.Rules.Slow.Action = config.Off // nor has it a SLOWLOG
	cfg.Timeouts.Shutdown = 5 * time.Second
	if admin == config.AdminOff {
		cfg.Admin = admin
		return nil
	}
	var loopback bool
	if cfg.Admin, loopback, err = freeAddress(admin, cfg.Admin); err != nil {
		return fmt.Errorf("--admin: %w", err)
	}
	if !loopback {
		cfg.AdminToken = rand.Text()
	}
	return nil
}

// freeAddress returns an address that nobody listens on. The proxy can share a port with another
// respguard, and the demo would then get part of that one's real traffic.
func freeAddress(asked, usual string) (addr string, loopback bool, err error) {
	addr = cmp.Or(asked, usual)
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", addr)
	if err != nil && asked == "" {
		return "127.0.0.1:0", true, nil
	}
	if err != nil {
		return "", false, err
	}
	bound, _ := listener.Addr().(*net.TCPAddr)
	return addr, bound.IP.IsLoopback(), listener.Close()
}

// WithoutSampleApplications leaves the sample applications' hits out of a log, so
// that it shows those of the tour and of the person at redis-cli.
func WithoutSampleApplications(log *zap.Logger) *zap.Logger {
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return quietCore{core} }))
}

type quietCore struct{ zapcore.Core }

func (c quietCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c quietCore) Write(entry zapcore.Entry, fields []zap.Field) error {
	if slices.ContainsFunc(fields, func(f zap.Field) bool { return f.Key == "client_name" && slices.Contains(applications, f.String) }) {
		return nil
	}
	return c.Core.Write(entry, fields)
}
