package cli

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

// addForceFlag adds the -f of each rm, which never needs force.
func (a *App) addForceFlag(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVarP(&a.force, "force", "f", false, "do not fail for a name that does not exist")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if a.force {
			return nil
		}
		return Arity(1, Many)(cmd, args)
	}
	return cmd
}

// isExcused reports whether -f lets a removal fail in this way.
func (a *App) isExcused(err error) bool { return a.force && api.HasCode(err, api.CodeNotFound) }

func rmCommand(a *App) *cobra.Command {
	var req api.RemoveRequest
	cmd := a.addForceFlag(&cobra.Command{
		Use:   "rm [VM...]",
		Short: "End VMs and remove them",
		Long: `End VMs and remove them, with their disks. Their children and the snapshots that
you named are not affected.

-l removes each VM that "ramify ls -l" lists. --all removes only the running VMs,
unless --stopped or --suspended asks for more.`,
		Example: `  ramify rm a 4f1c
  ramify rm -l job=ci
  ramify rm --all --stopped`,
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			if req.All || req.Labels != nil {
				return removeMany(ctx, a, c, req)
			}
			return a.removeAll(ctx, args, c.Remove)
		}),
	})
	byName := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		switch {
		case !req.All && (req.Stopped || req.Suspended):
			return UsageError(cmd, errors.New("--stopped and --suspended need --all; `ramify prune` takes them alone"))
		case !req.All && req.Labels == nil:
			return byName(cmd, args)
		case len(args) > 0:
			return UsageError(cmd, errors.New("--all and -l take the place of names"))
		}
		return nil
	}
	f := cmd.Flags()
	f.VarP(labelFlag(&req.Labels), "label", "l", "remove the VMs that have this label; may be repeated")
	f.BoolVarP(&req.All, "all", "a", false, "remove the running VMs")
	f.BoolVar(&req.Stopped, "stopped", false, "with --all, remove the stopped VMs too")
	f.BoolVar(&req.Suspended, "suspended", false, "with --all, remove the suspended VMs too")
	return cmd
}

func removeMany(ctx context.Context, a *App, c *client.Client, req api.RemoveRequest) error {
	r, err := c.RemoveMany(ctx, req)
	if err != nil {
		return err
	}
	names := []string{}
	for _, item := range r.Removed {
		names = append(names, item.Name)
	}
	if !a.JSON {
		a.Notices.Printf("removed %s", cmp.Or(strings.Join(names, ", "), "nothing"))
		if r.Kept > 0 {
			a.Notices.Printf("kept %d that do not run; --stopped and --suspended remove those too", r.Kept)
		}
	}
	return showRemoval(a, r, map[string][]string{"removed": names})
}
