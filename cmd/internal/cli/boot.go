package cli

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

// bootFlags are the flags that boot and run share.
type bootFlags struct {
	request api.CreateRequest
	kernel  string
	volumes []volume
}

func (a *App) addBootFlags(cmd *cobra.Command, b *bootFlags) {
	f, req := cmd.Flags(), &b.request
	f.Var(NameFlag(&req.Name, "NAME"), "name", "the VM's name and hostname (default its id)")
	f.Var(NameFlag(&b.kernel, "FILE"), "kernel", "boot this bzImage or ELF kernel")
	f.BoolVar(&req.Cold, "cold", false, "boot the kernel even if a pool or a cached template could serve")
	f.BoolVar(&req.NoEntrypoint, "no-entrypoint", false, "do not run a container image's entry point")
	AddTrackerFlag(cmd, &req.Tracker, "bitmap")
	addShapeFlags(cmd, &req.Workload, &req.MemoryBytes, &req.DiskBytes, &req.CPUs)
	addVolumeFlag(cmd, &req.Folders, &b.volumes)
	addNetworkFlags(cmd, &req.Network)
	addLimitFlags(cmd, &req.MemoryLimitMiB, &req.CPULimit, &req.RateLimit)
	f.Var(NameFlag(&req.CPU, "MODEL"), "cpu", "host, or a baseline whose snapshots run on other processor models: x86-64-v2, x86-64-v3 or x86-64-v4 (default host)")
	a.addLifeFlags(cmd, &req.Labels, &req.TTLSecs, &req.IdleSecs)
}

// addShapeFlags adds the flags by which a boot matches a pool.
func addShapeFlags(cmd *cobra.Command, workload *string, memory, disk **int64, cpus **int) {
	addBootSizeFlags(cmd, memory, disk, cpus)
	cmd.Flags().Var(NameFlag(workload, "SPEC"), "workload", "run the workload guest instead of Linux: idle, spin, touch:SIZE, churn:SIZE or random:SIZE")
}

func addBootSizeFlags(cmd *cobra.Command, memory, disk **int64, cpus **int) {
	f := cmd.Flags()
	f.Var(SizeFlag(memory), "mem", "memory, from 64M to 64G; it costs nothing until touched (default 512M)")
	f.Var(countFlag(cpus), "cpus", "number of vCPUs (default 1)")
	f.Var(SizeFlag(disk), "disk", "size of the disk (default 4G, or more if the image needs it)")
}

// completeRequest pulls the image if need be, and then reads the files that the flags name.
func completeRequest(ctx context.Context, a *App, c *client.Client, req *api.CreateRequest) error {
	if err := a.ensureImage(ctx, c, req.Image); err != nil {
		return err
	}
	if err := a.prependEnvFiles(&req.Env); err != nil {
		return err
	}
	return a.readSecrets(ctx, &req.Network)
}

// create boots one VM and calls use with it.
func (a *App) create(ctx context.Context, flags bootFlags, use func(*client.Client, api.Sandbox) error) error {
	var kernel io.Reader
	if flags.kernel != "" {
		f, err := os.Open(flags.kernel)
		if err != nil {
			return fmt.Errorf("--kernel: %w", err)
		}
		defer f.Close()
		kernel = f
	}
	return a.Connected(ctx, func(c *client.Client) error {
		if err := completeRequest(ctx, a, c, &flags.request); err != nil {
			return err
		}
		vm, err := createWithCopies(ctx, a, c, flags, kernel)
		if err != nil {
			return err
		}
		a.Notices.EndBar()
		return use(c, vm)
	})
}

func bootCommand(a *App) *cobra.Command {
	var flags bootFlags
	cmd := &cobra.Command{
		Use:   "boot [IMAGE] [-- COMMAND...]",
		Short: "Start a VM",
		Long: `Start a VM, and print its id once it is ready.

IMAGE is busybox, python, base, one that was imported, or a reference such as
python:3.12, which is pulled if need be. The setting default-image, at first busybox,
applies if there is none. A second boot of the same image, kernel and sizes resumes a
cached template, and one that matches a pool claims from it.

A container image's entry point is started as job 1, and "ramify logs" prints its
output. COMMAND replaces it, in any image; if COMMAND begins with an option, it is
passed to the image's entry point instead.`,
		Example: `  ramify boot --name a
  ramify boot python --mem 2G --cpus 2 --label job=ci --ttl 1h
  ramify boot python -v .:/app:copy
  ramify boot nginx:1.27 -p 8080:80
  ramify boot python -p 8000 -- python3 -m http.server
  ramify boot --workload churn:64M --mem 4G`,
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args = args[:dash]
			} else if len(args) > 1 {
				return UsageError(cmd, fmt.Errorf("unexpected argument %q; a command goes after --", args[1]))
			}
			return Arity(0, 1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args, flags.request.Command = args[:dash], args[dash:]
			}
			if len(args) == 1 {
				flags.request.Image = args[0]
			}
			return a.create(cmd.Context(), flags, func(_ *client.Client, vm api.Sandbox) error {
				return a.showNew(vm, []api.Sandbox{vm})
			})
		},
	}
	a.addBootFlags(cmd, &flags)
	a.addEnvFlags(cmd, &flags.request.Env)
	return cmd
}
