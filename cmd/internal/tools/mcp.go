package tools

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/cmd/internal/cli"
	"github.com/ramify-vmm/ramify/guest/program"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/mcp"
)

func mcpCommand(a *app) *cobra.Command {
	cfg := mcp.Config{MaxVMs: 32, MaxCheckpoints: 64, Version: program.Version()}
	cmd := &cobra.Command{
		Use: "mcp [IMAGE]",
		Long: `Serve the Model Context Protocol on standard input and output. An agent's program
starts this command, and its model can then make VMs, work in them, branch them and
roll them back. IMAGE is base by default.

The model sees only the VMs that it has made. They end with the connection, unless
they are kept. They have no network, folder or secret but those that these flags give.`,
		Example: `  ramify mcp
  ramify mcp python:3.12 -v .:/app:copy --allow example.com:443
  ramify mcp --net public --secret GITHUB_TOKEN@api.github.com`,
		Args: cli.Arity(0, 1),
	}
	grants := cli.AddGrantFlags(a.App, cmd)
	cmd.Flags().Var(positiveFlag(&cfg.MaxVMs), "max-vms", "how many VMs the model may have at one time (default 32)")
	cmd.Flags().Var(positiveFlag(&cfg.MaxCheckpoints), "max-checkpoints", "how many checkpoints it may have (default 64)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		// No flag may read what is the protocol's.
		protocol := a.Input(ctx)
		a.Stdin = strings.NewReader("")
		return a.Connected(ctx, func(c *client.Client) (err error) {
			if cfg.Request, err = grants.Request(ctx, c, append(args, "base")[0]); err != nil {
				return err
			}
			cfg.Client, cfg.Granted = c, grants.Describe()
			cfg.Create = func(ctx context.Context, req api.CreateRequest) (api.Sandbox, error) {
				return grants.Create(ctx, c, req)
			}
			return mcp.Serve(ctx, cfg, protocol, a.Stdout)
		})
	}
	return cmd
}
