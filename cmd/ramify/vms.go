package main

import (
	"context"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/client"
)

func (a *app) ls() *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list", "ps"},
		Short:   "List the VMs",
		Long: `List the VMs. One that has ended stays, with the reason, until it is removed.
A suspended VM is a snapshot: see "ramify snapshot ls".`,
		Example: `  ramify ls
  ramify ls --json | jq -r '.[].id'`,
		Args: arity(0, 0),
		RunE: a.withDaemon(func(ctx context.Context, c *client.Client, _ []string) error {
			vms, err := c.Sandboxes(ctx)
			if err != nil {
				return err
			}
			return a.show(vms, func(w io.Writer) {
				row(w, "ID", "NAME", "GUEST", "MEMORY", "CPUS", "AGE", "STATE")
				for _, vm := range vms {
					state := vm.State
					if vm.Reason != "" {
						state += ": " + strings.Join(strings.Fields(vm.Reason), " ")
					}
					row(w, vm.ID, vm.Name, guestOf(vm.Image, vm.Workload), size.Format(vm.MemoryBytes), vm.CPUs, age(vm.CreatedAtUnix), state)
				}
			})
		}),
	}
}

func (a *app) logs() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "logs VM",
		Short: "Print a VM's console",
		Example: `  ramify logs a
  ramify logs -f a`,
		Args: arity(1, 1),
		RunE: a.withDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			switch {
			case !a.json:
				return c.Logs(ctx, args[0], a.stdout, follow)
			case follow:
				return c.Logs(ctx, args[0], jsonConsole{a}, true)
			}
			var console strings.Builder
			if err := c.Logs(ctx, args[0], &console, false); err != nil {
				return err
			}
			_, err := io.WriteString(jsonConsole{a}, console.String())
			return err
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing until the VM ends")
	return cmd
}

// A jsonConsole prints each write as a JSON object on a line of its own.
type jsonConsole struct{ app *app }

func (j jsonConsole) Write(p []byte) (int, error) {
	return len(p), j.app.showJSON(map[string]string{"console": string(p)})
}

func (a *app) rm() *cobra.Command {
	return &cobra.Command{
		Use:     "rm VM...",
		Short:   "End VMs and forget them",
		Long:    "End VMs and forget them. Their children and snapshots are not affected.",
		Example: "  ramify rm a 4f1c",
		Args:    arity(1, many),
		RunE: a.withDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			return a.removeAll(ctx, args, c.Remove)
		}),
	}
}
