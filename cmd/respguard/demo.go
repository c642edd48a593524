package main

import (
	"fmt"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/respguard/respguard/internal/config"
	"github.com/respguard/respguard/internal/config/logging"
	"github.com/respguard/respguard/internal/tools/demo"
)

func newDemoCommand() *cobra.Command {
	var listen, admin string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Try respguard on an embedded server, with no set-up",
		Long: `Demo starts an in-memory server that holds a few big keys, and the real proxy in front
of it. It shows the guards at work, and then stays up for redis-cli and the dashboard
until Ctrl-C. It reads no config file and touches no other server.`,
		Example: `  respguard demo
  respguard demo --listen 127.0.0.1:7000 --admin 127.0.0.1:7001`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return runDemo(cmd, listen, admin) },
	}
	defaults := config.Default()
	cmd.Flags().StringVar(&listen, "listen", "", fmt.Sprintf("the proxy's host:port (default %s, or a free port if that is taken)", defaults.Listen[0]))
	cmd.Flags().StringVar(&admin, "admin", "", fmt.Sprintf("the dashboard's host:port, or off (default %s, or a free port if that is taken)", defaults.Admin))
	return cmd
}

func runDemo(cmd *cobra.Command, listen, admin string) error {
	cfg := config.Default()
	if err := demo.Configure(cfg, listen, admin); err != nil {
		return err
	}
	store, err := demo.StartStore()
	if err != nil {
		return err
	}
	defer store.Close()
	cfg.Upstream = store.Address()
	log, err := logging.New(cfg.Log.Level, cfg.Log.Format)
	if err != nil {
		return err
	}
	defer log.Close()
	log.Logger = demo.WithoutSampleApplications(log.Logger)

	group, ctx := errgroup.WithContext(cmd.Context())
	group.Go(func() error {
		return serve(ctx, cfg, nil, log, func(listen []string, admin string) {
			group.Go(func() error {
				return store.Play(ctx, cmd.OutOrStdout(), demo.Addresses{Proxy: listen[0], Admin: admin, Token: cfg.AdminToken})
			})
		})
	})
	if err := group.Wait(); cmd.Context().Err() == nil {
		return err
	}
	return nil // Ctrl-C is how it ends
}
