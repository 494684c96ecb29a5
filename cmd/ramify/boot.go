package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// bootFlags are the flags that boot and run share.
type bootFlags struct {
	request api.CreateRequest
	kernel  string
}

func (b *bootFlags) addTo(cmd *cobra.Command) {
	f := cmd.Flags()
	f.Var(nameFlag(&b.request.Name, "NAME"), "name", "the VM's name and hostname (default its id)")
	f.Var(sizeFlag(&b.request.MemoryBytes), "mem", "memory, from 64M to 64G; it costs nothing until touched (default 512M)")
	f.Var(countFlag(&b.request.CPUs), "cpus", "number of vCPUs (default 1)")
	f.Var(sizeFlag(&b.request.DiskBytes), "disk", "size of the disk (default 4G, or more if the image needs it)")
	f.Var(nameFlag(&b.kernel, "FILE"), "kernel", "boot this bzImage or ELF kernel")
	f.BoolVar(&b.request.Cold, "cold", false, "boot the kernel even if a cached template could be resumed")
	f.Var(nameFlag(&b.request.Workload, "SPEC"), "workload", "run the workload guest instead of Linux: idle, spin, touch:SIZE, churn:SIZE or random:SIZE")
}

// withKernel calls use with the kernel's file, or with nil if none was given.
func (b *bootFlags) withKernel(use func(io.Reader) error) error {
	if b.kernel == "" {
		return use(nil)
	}
	f, err := os.Open(b.kernel)
	if err != nil {
		return fmt.Errorf("--kernel: %w", err)
	}
	defer f.Close()
	return use(f)
}

func (a *app) boot() *cobra.Command {
	var flags bootFlags
	cmd := &cobra.Command{
		Use:   "boot [IMAGE]",
		Short: "Start a VM",
		Long: `Start a VM, and print its id once it has answered.

IMAGE is busybox (the default), python, or one that was imported. A second boot
of the same image, kernel and sizes resumes a cached template.`,
		Example: `  ramify boot --name a
  ramify boot python --mem 2G --cpus 2
  ramify boot --workload churn:64M --mem 4G`,
		Args: arity(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 1 {
				flags.request.Image = args[0]
			}
			return flags.withKernel(func(kernel io.Reader) error {
				c, err := a.connect(cmd.Context())
				if err != nil {
					return err
				}
				defer c.Close()
				made, err := c.Create(cmd.Context(), flags.request, kernel)
				if err != nil {
					return err
				}
				return a.showNew(made[0], made)
			})
		},
	}
	flags.addTo(cmd)
	return cmd
}
