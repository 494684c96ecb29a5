package main

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon"
)

func (a *app) serve() *cobra.Command {
	var (
		host        string
		bootTimeout *time.Duration
		budget      *int64
	)
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the daemon in the foreground",
		Long: `Run the daemon in the foreground, with its log on standard error.

On SIGINT or SIGTERM it ends and leaves the VMs running for the next daemon. On
the emulated host they cannot outlive it, so they are suspended.`,
		Example: `  ramify serve
  ramify serve --host kvm --snapshot-root /mnt/fast/ramify`,
		Args: arity(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.config()
			if err != nil {
				return err
			}
			if host != "" {
				cfg.Host = host
			}
			if bootTimeout != nil {
				cfg.BootTimeout = *bootTimeout
			}
			if budget != nil {
				cfg.UnstoredBudget = *budget
			}
			cfg.Log, cfg.LogJSON = a.notices.w, a.json
			return daemon.Serve(cmd.Context(), cfg)
		},
	}
	f := cmd.Flags()
	f.Var(nameFlag(&host, "KIND"), "host", "where VMs run: auto, kvm or emulated (RAMIFY_HOST, default auto)")
	f.Var(optional(&bootTimeout, "TIME", daemon.ParseDuration), "boot-timeout", "how long a guest may take to answer (RAMIFY_BOOT_TIMEOUT, default 1m, or 5m when emulated)")
	f.Var(sizeFlag(&budget), "unstored-budget", "memory for untagged branches, past which they wait for the disk (RAMIFY_UNSTORED_BUDGET, default an eighth of the host's)")
	return cmd
}

func (a *app) status() *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Describe the daemon, without starting one",
		Example: "  ramify status",
		Args:    arity(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.config()
			if err != nil {
				return err
			}
			s, err := daemon.Status(cmd.Context(), cfg)
			if errors.Is(err, daemon.ErrNotRunning) {
				return a.show(map[string]any{"running": false, "home": cfg.Home}, func(w io.Writer) { fmt.Fprintln(w, err) })
			}
			if err != nil {
				return err
			}
			return a.show(s, func(w io.Writer) { printStatus(w, s) })
		},
	}
}

func printStatus(w io.Writer, s api.Status) {
	row(w, "daemon", fmt.Sprintf("running for %s, pid %d, version %s", time.Duration(s.UptimeSecs)*time.Second, s.PID, s.Version))
	row(w, "host", s.Host+": "+s.HostReason)
	row(w, "home", s.Home)
	row(w, "store", s.SnapshotRoot)
	row(w, "VMs", fmt.Sprintf("%d running, %d ended", s.RunningSandboxes, s.Sandboxes-s.RunningSandboxes))
	row(w, "spare workers", s.SpareWorkers)
	row(w, "snapshots", s.Snapshots)
	row(w, "images", s.Images)
	row(w, "unstored", size.Format(s.UnstoredBytes)+" of "+size.Format(s.UnstoredBudgetBytes))
	row(w, "memory", size.Format(s.MemoryAvailableBytes)+" available, of which "+size.Format(s.MemoryReserveBytes)+" is kept in reserve")
}

func (a *app) shutdown() *cobra.Command {
	var req api.ShutdownRequest
	cmd := &cobra.Command{
		Use:   "shutdown",
		Short: "Suspend the VMs and end the daemon",
		Long: `Suspend each running VM under its name, end the daemon, and return when it is
gone. If a VM cannot be stored, it and the daemon go on running.`,
		Example: `  ramify shutdown
  ramify shutdown --discard`,
		Args: arity(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.config()
			if err != nil {
				return err
			}
			done, err := daemon.Shutdown(cmd.Context(), cfg, req)
			if errors.Is(err, daemon.ErrNotRunning) {
				a.notices.say(err.Error())
				done = api.Shutdown{Suspended: []api.Suspension{}, Discarded: []string{}}
			} else if err != nil {
				return err
			}
			return a.show(done, func(io.Writer) {
				for _, s := range done.Suspended {
					a.notices.printf("suspended %s; `ramify resume %s` brings it back", s.Name, s.Tag)
				}
			})
		},
	}
	cmd.Flags().BoolVar(&req.Discard, "discard", false, "remove the VMs instead of suspending them")
	return cmd
}
