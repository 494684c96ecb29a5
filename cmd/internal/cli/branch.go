package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

func addCaptureFlags(cmd *cobra.Command, req *api.BranchRequest) {
	cmd.Flags().StringVar(&req.Mode, "mode", "live", "`MODE` is live (copy while the VM runs), diff (write the dirty pages in the pause) or full (write all memory in the pause)")
	cmd.Flags().BoolVar(&req.Verify, "verify", false, "compare the snapshot with the paused VM, byte for byte")
}

// cost sums up a snapshot in one line.
func cost(b api.Branch) string {
	text := fmt.Sprintf("paused for %s, %d dirty pages, %s in all", Micros(b.PauseMicros), b.DirtyPages, Micros(b.TotalMicros))
	if b.ThrottledMicros > 0 {
		text += ", slowed for " + Micros(b.ThrottledMicros)
	}
	if b.Verified {
		text += ", verified"
	}
	if b.Tag != "" {
		text += ", stored as " + b.Tag
	}
	return text
}

func (a *App) showStored(b api.Branch) error {
	a.showPhases("the snapshot", b.Phases, b.TotalMicros)
	return a.Show(b, func(w io.Writer) {
		a.Notices.Printf("%s %s", b.SourceName, cost(b))
		fmt.Fprintln(w, b.Tag)
	})
}

func branchCommand(a *App) *cobra.Command {
	var req api.BranchRequest
	var to targetFlags
	cmd := &cobra.Command{
		Use:   "branch VM",
		Short: "Start children from a running VM's exact state",
		Long: `Start children from a running VM's memory, disk and CPU state, and print their
ids once each is ready. The source keeps running. With --tag the snapshot is also
stored, and is durable when the command returns. The children of a stopped VM
boot copies of its disk.`,
		Example: `  ramify branch a
  ramify branch a -n 3 --tag t1`,
		Args: Arity(1, 1),
		PreRunE: func(*cobra.Command, []string) error {
			if req.N == 0 && req.Tag == "" {
				return errors.New("-n 0 without --tag would make nothing")
			}
			return nil
		},
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			if err := a.prependEnvFiles(&req.Env); err != nil {
				return err
			}
			if err := a.readSecrets(ctx, &req.Network); err != nil {
				return err
			}
			if to.url != "" {
				return to.send(ctx, a, c, args[0], api.ArrivalRequest{Branch: &req})
			}
			b, err := c.Branch(ctx, args[0], req)
			if err != nil {
				return err
			}
			if !a.JSON {
				a.Notices.Printf("%s %s", b.SourceName, cost(b))
			}
			a.showPhases("the branch", b.Phases, b.TotalMicros)
			return a.showNew(b, b.Sandboxes)
		}),
	}
	cmd.Flags().IntVarP(&req.N, "count", "n", 1, "start `N` children")
	cmd.Flags().Var(NameFlag(&req.Tag, "TAG"), "tag", "store the snapshot under this tag")
	cmd.Flags().Var(NameFlag(&req.Name, "NAME"), "name", "the child's name; several are named NAME-1, NAME-2 and so on")
	to.add(cmd, "start the children, and store the tag, on the daemon at this https:// address")
	addCaptureFlags(cmd, &req)
	a.addLifeFlags(cmd, &req.Labels, &req.TTLSecs, &req.IdleSecs)
	a.addEnvFlags(cmd, &req.Env)
	addVolumeFlag(cmd, &req.Folders, nil)
	addNetworkFlags(cmd, &req.Network)
	addLimitFlags(cmd, &req.MemoryLimitMiB, &req.CPULimit, &req.RateLimit)
	addPartialFlag(cmd, &req.Partial)
	return cmd
}

func suspendCommand(a *App) *cobra.Command {
	var req api.SuspendRequest
	cmd := &cobra.Command{
		Use:   "suspend VM",
		Short: "Store a running VM under a tag, and free its memory",
		Long: `Store a VM under a tag, free its memory, and print the tag. The VM stays listed
until "ramify start" or "ramify resume" lets it go on. If it cannot be stored, it
keeps running. The only tag that is ever replaced is the VM's own earlier suspension.`,
		Example: `  ramify suspend a
  ramify resume a`,
		Args: Arity(1, 1),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			b, err := c.Suspend(ctx, args[0], req)
			if err != nil {
				return err
			}
			return a.showStored(b)
		}),
	}
	cmd.Flags().Var(NameFlag(&req.Tag, "TAG"), "tag", "the tag (default the VM's name)")
	a.addTimingsFlag(cmd)
	return cmd
}

func resumeCommand(a *App) *cobra.Command {
	var req api.CreateRequest
	cmd := &cobra.Command{
		Use:   "resume TAG|REF",
		Short: "Start VMs from a snapshot",
		Long: `Start VMs from a snapshot, and print their ids once each is ready. The tag
stays. If it holds a suspended VM, and neither -n nor --name asks for others, it is
that VM which goes on.

With the reference of a snapshot in a registry, start as soon as its memory is here.
The daemon fetches its disk in the background, and first what a guest reads.

With --cold, boot the snapshot's disk instead, on any processor and with any sizes.
What its guest had not synced is then absent.`,
		Example: `  ramify resume a
  ramify resume t1 -n 10 --name worker
  ramify resume registry.example.com/team/templates:t1
  ramify resume t1 --cold --mem 2G`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 && args[0] == "" {
				return UsageError(cmd, errors.New("the tag is empty"))
			}
			return Arity(1, 1)(cmd, args)
		},
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) (err error) {
			if !req.Cold && (req.MemoryBytes != nil || req.DiskBytes != nil || req.CPUs != nil) {
				return errors.New("a snapshot fixes its sizes; --cold boots its disk with others")
			}
			if req.SnapshotTag, err = ensureSnapshot(ctx, a, c, args[0]); err != nil {
				return err
			}
			if err := a.prependEnvFiles(&req.Env); err != nil {
				return err
			}
			if err := a.readSecrets(ctx, &req.Network); err != nil {
				return err
			}
			made, err := c.Create(ctx, req, nil)
			if err != nil {
				return err
			}
			return a.showNew(made, made)
		}),
	}
	cmd.Flags().VarP(countFlag(&req.N), "count", "n", "start N VMs (default 1)")
	cmd.Flags().Var(NameFlag(&req.Name, "NAME"), "name", "the VM's name; several are named NAME-1, NAME-2 and so on")
	a.addLifeFlags(cmd, &req.Labels, &req.TTLSecs, &req.IdleSecs)
	cmd.Flags().BoolVar(&req.Cold, "cold", false, "boot the snapshot's disk, without its memory")
	addSizeFlags(cmd, &req.MemoryBytes, &req.DiskBytes, &req.CPUs, "with --cold, ")
	AddTrackerFlag(cmd, &req.Tracker, "the snapshot's")
	a.addEnvFlags(cmd, &req.Env)
	addVolumeFlag(cmd, &req.Folders, nil)
	addNetworkFlags(cmd, &req.Network)
	addLimitFlags(cmd, &req.MemoryLimitMiB, &req.CPULimit, &req.RateLimit)
	addPartialFlag(cmd, &req.Partial)
	return cmd
}

func rollbackCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:   "rollback VM TAG",
		Short: "Roll a VM back to a snapshot",
		Long: `Roll a running VM back to a snapshot of the same sizes, restoring only the pages
that differ. It keeps its id and name; what it did since is lost. A VM that is not
running starts from the snapshot, whatever its sizes.`,
		Example: `  ramify snapshot create a clean
  ramify exec a -- rm -rf /etc
  ramify rollback a clean`,
		Args: Arity(2, 2),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			r, err := c.Rollback(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			return a.Show(r, func(io.Writer) {
				a.Notices.Printf("%s is back at %s (%s)", r.Name, r.Tag, Micros(r.TotalMicros))
			})
		}),
	}
}
