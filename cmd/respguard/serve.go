package main

import (
	"context"
	"sync"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/config/logging"
	"github.com/respguard/respguard/internal/insight/admin"
	"github.com/respguard/respguard/internal/insight/hits"
	"github.com/respguard/respguard/internal/insight/lazyfree"
	"github.com/respguard/respguard/internal/insight/metrics"
	"github.com/respguard/respguard/internal/insight/mirror"
	"github.com/respguard/respguard/internal/topology"
	"github.com/respguard/respguard/internal/topology/takeover"
	"github.com/respguard/respguard/proxy"
	"github.com/respguard/respguard/proxy/session"
	"github.com/respguard/respguard/proxy/slow"
	"github.com/respguard/respguard/rules"
)

func newServeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy",
		Long: `Run the proxy in front of a Redis, a set of sentinels or a Cluster.

A flag beats its RESPGUARD_* variable, which beats the config file. The file is
read again on SIGHUP and when it changes. SIGTERM drains the clients and exits.`,
		Example: `  respguard serve --upstream 127.0.0.1:6379
  respguard serve --mode observe --listen 0.0.0.0:6380 --upstream rediss://cache.internal:6379
  respguard serve --upstream redis+sentinel://s1:26379,s2:26379/main
  respguard serve --config respguard.yaml --mirror canary.internal:6379`,
		Args: cobra.NoArgs,
	}
	config.AddFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		source := config.NewSource(cmd.Flags())
		cfg, err := source.Load()
		if err != nil {
			return err
		}
		log, err := logging.New(cfg.Log.Level, cfg.Log.Format)
		if err != nil {
			return err
		}
		defer log.Close()
		return serve(cmd.Context(), cfg, source, log, nil)
	}
	return cmd
}

// serve runs the proxy until ctx ends. Without a source the settings are never
// reloaded. listening, if given, is told the addresses once they are open.
func serve(ctx context.Context, cfg *config.Config, source *config.Source, log *logging.Logger, listening func(listen []string, admin string)) error {
	policy, err := rules.Compile(cfg)
	if err != nil {
		return err
	}
	tracker, err := topology.NewTracker(cfg, log.Logger)
	if err != nil {
		return err
	}
	var server *proxy.Server
	inForce := func() *config.Config {
		if server == nil {
			return cfg
		}
		return server.Config()
	}
	parts := session.Options{
		Config: cfg, Guard: rules.NewGuard(policy), Topology: tracker, Log: log.Logger,
		Hits: hits.NewRecorder(hits.Options{Logger: log.Logger, Config: inForce, Tracker: tracker}),
	}
	if parts.Slow, err = slow.NewWatcher(slow.Options{Config: cfg, Guard: parts.Guard, Hits: parts.Hits, Tracker: tracker, Log: log.Logger}); err != nil {
		return err
	}
	if cfg.Mirror.Address != nil {
		if parts.Mirror, err = mirror.New(cfg, parts.Guard.Scripts(), log.Logger); err != nil {
			return err
		}
	}
	endpoint, err := topology.Upstream(cfg)
	if err != nil {
		return err
	}
	settings := lazyfree.NewWatcher(lazyfree.Options{Endpoint: endpoint, Tracker: tracker, Logger: log.Logger, SetLazyExpire: parts.Guard.SetLazyExpire})
	plan, err := takeover.Decide(ctx, cfg)
	if err != nil {
		return err
	}
	if server, err = proxy.Listen(parts, plan); err != nil {
		return err
	}
	tracker.OnChange(func(*topology.Map) { server.FollowTopology() })

	adminAddr := config.AdminOff
	if cfg.Admin != config.AdminOff {
		options := adminOptions(server, parts, tracker, log)
		options.ShareAddr, options.Lazyfree = plan[cfg.Admin], settings.Status
		adminServer, err := admin.Listen(options)
		if err != nil {
			return err
		}
		defer adminServer.Close()
		adminAddr = adminServer.Addr()
	}

	// These outlive the loops, so that the last hits are logged and the last writes mirrored.
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	var running sync.WaitGroup
	defer running.Wait()
	defer stopBackground()
	running.Go(func() { tracker.Run(background) })
	running.Go(func() { parts.Hits.Run(background) })
	running.Go(func() { settings.Run(background) })
	running.Go(func() { parts.Slow.Run(background) })
	if parts.Mirror != nil {
		running.Go(func() { parts.Mirror.Run(background) })
	}
	if source != nil {
		running.Go(func() { source.Watch(background, cfg, log.Logger, reloader(server, parts.Guard, log)) })
	}

	log.Info("listening", zap.Strings("listen", server.Addrs()), zap.String("admin", adminAddr), zap.Stringer("upstream", cfg.Upstream),
		zap.String("mode", string(cfg.Mode)), zap.Int("threads", cfg.Threads), zap.String("version", version()))
	if listening != nil {
		listening(server.Addrs(), adminAddr)
	}
	return server.Run(ctx)
}

func adminOptions(server *proxy.Server, parts session.Options, tracker *topology.Tracker, log *logging.Logger) admin.Options {
	cfg := server.Config()
	options := admin.Options{
		Addr: cfg.Admin, Token: cfg.AdminToken, Pprof: cfg.Pprof, Version: version(), Logger: log.Logger,
		Config: server.Config, Hits: parts.Hits, LogDrops: log.Dropped,
		Counters: func() *metrics.Counters {
			counters := server.Counters()
			counters.Probes += parts.Hits.Probes() // those that are sent off the loops
			return counters
		},
		Ready: func() error {
			if server.Draining() {
				return proxy.ErrShuttingDown
			}
			return tracker.Ready()
		},
	}
	if parts.Mirror != nil {
		options.Mirror = parts.Mirror.Stats
	}
	return options
}

func reloader(server *proxy.Server, guard *rules.Guard, log *logging.Logger) func(*config.Config) error {
	return func(cfg *config.Config) error {
		policy, err := rules.Compile(cfg)
		if err != nil {
			return err
		}
		guard.SetPolicy(policy)
		server.Reconfigure(cfg)
		log.SetLevel(cfg.Log.Level)
		return nil
	}
}
