package cli

import (
	"context"
	"errors"
	"io"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/cmd/internal/printable"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

func logsCommand(a *App) *cobra.Command {
	var options client.LogOptions
	var console bool
	cmd := &cobra.Command{
		Use:   "logs VM",
		Short: "Print the output of a VM's entry point, or its console",
		Long: `Print what a VM's entry point has written to standard output and error since the VM
booted. The last 1 MiB is kept, and the last 32 KiB once the VM is not running.

For a VM with no entry point, or with --console, print the kernel's console.
Control codes are replaced, and with --json escaped.`,
		Example: `  ramify logs a
  ramify logs -f --tail 20 a
  ramify logs --console a`,
		Args: Arity(1, 1),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			if !console {
				err := showLog(a, "output", options.Follow, func(w io.Writer) error { return c.EntrypointOutput(ctx, args[0], w, options) })
				if !api.HasCode(err, api.CodeNotFound) {
					return err
				}
			}
			return showLog(a, "console", options.Follow, func(w io.Writer) error { return c.Console(ctx, args[0], w, options) })
		}),
	}
	f := cmd.Flags()
	f.BoolVarP(&options.Follow, "follow", "f", false, "keep printing until the entry point or the VM ends")
	f.VarP(FuncFlag(&options.Tail, "N", parseTail), "tail", "n", "begin with the last N lines (default all)")
	f.BoolVar(&console, "console", false, "print the kernel's console, even if the VM has an entry point")
	return cmd
}

// parseTail takes "all" and negative numbers for no limit, as Docker does.
func parseTail(text string) (lines *int, _ error) {
	n, err := strconv.Atoi(text)
	if err != nil && text != "all" {
		return nil, errors.New(`want a number of lines, or "all"`)
	}
	if err == nil && n >= 0 {
		lines = &n
	}
	return lines, nil
}

func showLog(a *App, key string, follow bool, fill func(io.Writer) error) error {
	if a.JSON {
		return a.showStream(key, follow, fill)
	}
	w := printable.Writer(a.Stdout)
	return errors.Join(fill(w), w.Close())
}
