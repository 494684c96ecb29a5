package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/daemon/control"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
)

func serveCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon in the foreground",
		Long: `Run the daemon in the foreground, with its log on standard error.

On SIGINT, SIGTERM or SIGHUP it ends and leaves the VMs running for the next
daemon. On the emulated host they cannot outlive it, so they are suspended.

A flag overrides its environment variable, which overrides the settings file.`,
		Example: `  ramify serve
  ramify serve --host kvm --snapshot-root /mnt/fast/ramify
  ramify serve --listen :8889 --token-file token --tls-cert cert.pem --tls-key key.pem
  ramify serve --e2b 127.0.0.1:3000`,
		Args:        Arity(0, 0),
		Annotations: map[string]string{replacesProcess: "yes"},
		RunE: func(*cobra.Command, []string) error {
			cfg, err := a.Config()
			if err != nil {
				return err
			}
			cfg.LogJSON = cfg.LogJSON || a.JSON
			return control.Exec(cfg)
		},
	}
	a.bindSettings(cmd.Flags(), false)
	return cmd
}

func statusCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Describe the daemon, without starting one",
		Example: "  ramify status",
		Args:    Arity(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			var home string
			s, err := ifRunning(cmd.Context(), a, func(cfg settings.Config) (api.Status, error) {
				home = cfg.Home
				return control.Status(cmd.Context(), cfg)
			}, func(c *client.Client) (api.Status, error) { return c.Status(cmd.Context()) })
			if errors.Is(err, control.ErrNotRunning) {
				return a.Show(map[string]any{"running": false, "home": home}, func(w io.Writer) { fmt.Fprintln(w, err) })
			}
			if err != nil {
				return err
			}
			return a.Show(s, func(w io.Writer) { printStatus(w, s) })
		},
	}
}

func printStatus(w io.Writer, s api.Status) {
	Row(w, "daemon", fmt.Sprintf("running for %s, pid %d, version %s", time.Duration(s.UptimeSecs)*time.Second, s.PID, s.Version))
	Row(w, "host", s.Host+": "+s.HostReason)
	Row(w, "home", s.Home)
	Row(w, "store", s.SnapshotRoot)
	Row(w, "VMs", fmt.Sprintf("%d running, %d ended", s.RunningSandboxes, s.Sandboxes-s.RunningSandboxes))
	Row(w, "pools", fmt.Sprintf("%d, with %d VMs ready", s.Pools, s.WarmSandboxes))
	Row(w, "spare workers", s.SpareWorkers)
	Row(w, "snapshots", s.Snapshots)
	Row(w, "images", s.Images)
	Row(w, "unstored", size.Format(s.UnstoredBytes)+" of "+size.Format(s.UnstoredBudgetBytes))
	Row(w, "memory", size.Format(s.MemoryAvailableBytes)+" available, of which "+size.Format(s.MemoryReserveBytes)+" is kept in reserve")
	for _, p := range s.Protections {
		if p.InForce {
			Row(w, p.Name, "on: "+p.Detail)
		} else {
			Row(w, p.Name, "off: "+p.Detail)
		}
	}
	for _, warning := range s.Warnings {
		Row(w, "warning", warning)
	}
}

func shutdownCommand(a *App) *cobra.Command {
	var req api.ShutdownRequest
	cmd := &cobra.Command{
		Use:   "shutdown",
		Short: "Suspend the VMs and end the daemon",
		Long: `Suspend each running VM under its name, end the daemon, and return when it is
gone. If a VM cannot be stored, it and the daemon keep running. VMs that have
outlived their daemon are suspended too. "ramify start --all" brings them back.`,
		Example: `  ramify shutdown
  ramify shutdown --discard`,
		Args: Arity(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			done, err := ifRunning(cmd.Context(), a,
				func(cfg settings.Config) (api.Shutdown, error) {
					return shutDownHome(cmd.Context(), cfg, req)
				},
				func(c *client.Client) (api.Shutdown, error) { return c.Shutdown(cmd.Context(), req) })
			if errors.Is(err, control.ErrNotRunning) && !errors.Is(err, control.ErrLeftRunning) {
				a.Notices.Say(err.Error())
				done = api.Shutdown{Suspended: []api.Suspension{}, Discarded: []string{}}
			} else if err != nil {
				return err
			}
			return a.Show(done, func(io.Writer) {
				for _, s := range done.Suspended {
					a.Notices.Printf("suspended %s to the tag %s; `ramify start %[1]s` brings it back", s.Name, s.Tag)
				}
			})
		},
	}
	cmd.Flags().BoolVar(&req.Discard, "discard", false, "remove the running VMs instead of suspending them")
	return cmd
}

// shutDownHome starts a daemon if that is what it takes to end the home's VMs.
func shutDownHome(ctx context.Context, cfg settings.Config, req api.ShutdownRequest) (api.Shutdown, error) {
	done, err := control.Shutdown(ctx, cfg, req)
	if !errors.Is(err, control.ErrLeftRunning) {
		return done, err
	}
	c, err := control.Connect(ctx, cfg)
	if err != nil {
		return done, fmt.Errorf("start a daemon for the VMs that the last one left running: %w", err)
	}
	c.Close()
	return control.Shutdown(ctx, cfg, req)
}
