package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

// concurrentVMs is how many VMs one command works on at once.
const concurrentVMs = 8

func addSizeFlags(cmd *cobra.Command, memory, disk **int64, cpus **int, when string) {
	f := cmd.Flags()
	f.Var(SizeFlag(memory), "mem", when+"boot with this much memory")
	f.Var(countFlag(cpus), "cpus", when+"boot with N vCPUs")
	f.Var(SizeFlag(disk), "disk", when+"give the disk this size")
}

func addStopFlags(cmd *cobra.Command, req *api.StopRequest) {
	cmd.Flags().VarP(optional(&req.TimeoutSecs, "TIME", parseSeconds), "timeout", "t", "how long the entry point has to exit before it is killed (default 10s)")
}

// changeAll works on the VMs side by side, goes on after a failure, and reports on each.
func changeAll(ctx context.Context, a *App, names []string, change func(context.Context, string) (api.Sandbox, error)) error {
	var group errgroup.Group
	group.SetLimit(concurrentVMs)
	vms, failures := make([]api.Sandbox, len(names)), make([]error, len(names))
	for i, name := range names {
		group.Go(func() error {
			vms[i], failures[i] = change(ctx, name)
			return failures[i]
		})
	}
	failed := group.Wait() != nil
	if ctx.Err() != nil {
		return ctx.Err()
	}
	changed := []api.Sandbox{}
	for i, vm := range vms {
		if failures[i] != nil {
			a.Notices.Printf("%v", failures[i])
			continue
		}
		if changed = append(changed, vm); !a.JSON {
			a.Notices.Printf("%s is %s%s", vm.Name, stateText(vm), publishedAs(vm))
		}
	}
	if err := a.Show(changed, func(io.Writer) {}); err != nil || !failed {
		return err
	}
	return ExitCode(CodeFailure)
}

// stateText calls a VM stopped whatever has ended its guest.
func stateText(vm api.Sandbox) string {
	if vm.MovingTo != "" {
		return because("held", "it may have moved to "+vm.MovingTo)
	}
	if pull := vm.Pull; pull != nil {
		vm.Pull = nil
		return stateText(vm) + ", " + pullText(*pull)
	}
	if exit := vm.EntrypointExit; vm.State == api.StateRunning && exit != nil && exit.ExitCode != 0 {
		if exit.OutOfMemory {
			return vm.State + ": the entry point failed, out of memory"
		}
		return fmt.Sprintf("%s: the entry point failed with code %d", vm.State, exit.ExitCode)
	}
	if vm.State == api.StateRunning || vm.State == api.StateSuspended || vm.State == api.StateStopped {
		return because(vm.State, vm.Reason)
	}
	return because(api.StateStopped+" ("+vm.State+")", vm.Reason)
}

func pullText(p api.Pull) string {
	return because(size.Format(p.MissingBytes)+" to pull", p.Stalled)
}

func stopCommand(a *App) *cobra.Command {
	var req api.StopRequest
	cmd := &cobra.Command{
		Use:   "stop VM...",
		Short: "Shut VMs down, and keep their disks",
		Long: `Shut each VM's guest down. The entry point gets the image's stop signal first. The
VM stays listed with its disk, which "ramify start" boots. To keep its running
programs too, use "ramify suspend".`,
		Example: `  ramify stop a
  ramify stop -t 1m db`,
		Args: Arity(1, Many),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			return changeAll(ctx, a, args, func(ctx context.Context, vm string) (api.Sandbox, error) { return c.Stop(ctx, vm, req) })
		}),
	}
	addStopFlags(cmd, &req)
	return cmd
}

func startCommand(a *App) *cobra.Command {
	var (
		req api.StartRequest
		all bool
	)
	cmd := &cobra.Command{
		Use:   "start [VM...]",
		Short: "Resume suspended VMs, and boot stopped ones",
		Long: `Resume each VM that is suspended, and boot the disk of each that is stopped. A
stopped VM can be given other sizes. A running one is left alone.

With --all, start those that a shutdown or a crash has left, and not those that
were stopped or suspended on purpose.`,
		Example: `  ramify start a
  ramify start a --mem 4G --disk 20G
  ramify start --all`,
		Args: func(cmd *cobra.Command, args []string) error {
			if all == (len(args) > 0) {
				return UsageError(cmd, errors.New("name the VMs to start, or give --all"))
			}
			return nil
		},
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) (err error) {
			if all {
				if args, err = interruptedVMs(ctx, a, c); err != nil {
					return err
				}
			}
			return changeAll(ctx, a, args, func(ctx context.Context, vm string) (api.Sandbox, error) { return c.Start(ctx, vm, req) })
		}),
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "start each VM that a shutdown or a crash has left")
	addSizeFlags(cmd, &req.MemoryBytes, &req.DiskBytes, &req.CPUs, "")
	addVolumeFlag(cmd, &req.Folders, nil)
	return cmd
}

func interruptedVMs(ctx context.Context, a *App, c *client.Client) (ids []string, _ error) {
	vms, err := c.Sandboxes(ctx)
	left := 0
	for _, vm := range vms {
		if vm.Interrupted {
			ids = append(ids, vm.ID)
		} else if vm.State != api.StateRunning {
			left++
		}
	}
	if left > 0 {
		a.Notices.Printf("VMs that were stopped or suspended on purpose stay so (%d); start those by name", left)
	}
	return ids, err
}

func restartCommand(a *App) *cobra.Command {
	var req api.RestartRequest
	cmd := &cobra.Command{
		Use:   "restart VM...",
		Short: "Stop VMs and boot their disks again",
		Long:  "Stop each VM and boot its disk again, with other sizes if they are given.",
		Example: `  ramify restart a
  ramify restart a --cpus 4`,
		Args: Arity(1, Many),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			return changeAll(ctx, a, args, func(ctx context.Context, vm string) (api.Sandbox, error) { return c.Restart(ctx, vm, req) })
		}),
	}
	addStopFlags(cmd, &req.StopRequest)
	addSizeFlags(cmd, &req.MemoryBytes, &req.DiskBytes, &req.CPUs, "")
	addVolumeFlag(cmd, &req.Folders, nil)
	return cmd
}
