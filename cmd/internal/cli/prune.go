package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/cmd/internal/tty"
	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

func kindText(kind string) string { return strings.Replace(kind, "_vm", " VM", 1) }

func dfCommand(a *App) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "df",
		Short: "Show what takes up the store",
		Long: `Show what takes up the store. A file that several kinds share counts for the first
of them. UNUSED and RECLAIMABLE are what "ramify prune" would remove and free, given
the flag for that kind.`,
		Example: "  ramify df",
		Args:    Arity(0, 0),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, _ []string) error {
			u, err := c.DiskUsage(ctx)
			if err != nil {
				return err
			}
			return a.Show(u, func(w io.Writer) {
				Row(w, "KIND", "COUNT", "SIZE", "UNUSED", "RECLAIMABLE")
				for _, k := range u.Kinds {
					Row(w, kindText(k.Kind)+"s", k.Count, size.Format(k.Bytes), k.Unused, size.Format(k.ReclaimableBytes))
				}
				Row(w, "other", "", size.Format(u.OtherBytes), "", "")
				fmt.Fprintf(w, "\nThe store takes %s, and its file system has %s free.\n", size.Format(u.TotalBytes), size.Format(u.FreeBytes))
			})
		}),
	}
	// df -h asks for readable sizes, and not for help.
	acceptFlag(cmd, "human-readable", "h")
	cmd.Flags().Bool("help", false, "")
	cmd.Flags().Lookup("help").Hidden = true
	return cmd
}

func pruneCommand(a *App) *cobra.Command {
	var req api.PruneRequest
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Free the space of what is not in use",
		Long: `List what is not in use with the space that it takes, and remove it. With no flag,
that is only cached templates, which the next boot makes again. Each other kind needs
its flag, and on a terminal you are asked first. Running VMs stay, and so does all that
a remaining VM, a snapshot or a pool needs.`,
		Example: `  ramify prune --dry-run --snapshots --images
  ramify prune --stopped`,
		Args: Arity(0, 0),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, _ []string) error { return prune(ctx, a, c, req) }),
	}
	f := cmd.Flags()
	f.BoolVarP(&req.DryRun, "dry-run", "n", false, "only list what would be removed")
	f.BoolVar(&req.Stopped, "stopped", false, "also remove the stopped VMs, with their disks")
	f.BoolVar(&req.Suspended, "suspended", false, "also remove the suspended VMs")
	f.BoolVar(&req.Snapshots, "snapshots", false, "also remove the snapshots that no pool or suspended VM needs")
	f.BoolVar(&req.Images, "images", false, "also remove the images that no VM, snapshot or pool uses, but for the default one")
	f.BoolVarP(&a.force, "force", "f", false, "do not ask")
	return cmd
}

func prune(ctx context.Context, a *App, c *client.Client, req api.PruneRequest) error {
	trial := req
	trial.DryRun = true
	r, err := c.Prune(ctx, trial)
	if err != nil {
		return err
	}
	if !a.JSON {
		if err := showPlan(a, r); err != nil {
			return err
		}
	}
	if !req.DryRun && len(r.Removed) > 0 {
		if err := confirm(ctx, a, r); err != nil {
			return err
		}
		for _, item := range r.Removed {
			req.Only = append(req.Only, item.ID)
		}
		if r, err = c.Prune(ctx, req); err != nil {
			return err
		}
		if !a.JSON {
			a.Notices.Printf("freed %s", size.Format(r.FreedBytes))
		}
	}
	return showRemoval(a, r, r)
}

func showPlan(a *App, plan api.Removal) error {
	if len(plan.Removed) == 0 {
		a.Notices.Say("there is nothing to remove; `ramify df` shows what other flags would free")
		return nil
	}
	defer a.Notices.Printf("removing these frees %s", size.Format(plan.FreedBytes))
	return a.Show(plan, func(w io.Writer) {
		Row(w, "KIND", "NAME", "FREES")
		for _, item := range plan.Removed {
			Row(w, kindText(item.Kind), item.Name, size.Format(item.Bytes))
		}
	})
}

// confirm asks a user at a terminal before anything goes that cannot be made again.
func confirm(ctx context.Context, a *App, plan api.Removal) error {
	loses := slices.ContainsFunc(plan.Removed, func(item api.Item) bool { return item.Kind != api.KindTemplate })
	if !loses || a.force || !canAsk(a) {
		return nil
	}
	return ask(ctx, a, "Remove them for good?", "nothing was removed")
}

func canAsk(a *App) bool { return !a.JSON && tty.File(a.Stdin) != nil && a.Notices.terminal }

// ask returns an error with the text of refused, unless the user says yes.
func ask(ctx context.Context, a *App, question, refused string) error {
	fmt.Fprint(a.Notices.w, question, " [y/N] ")
	line, _ := bufio.NewReader(a.Input(ctx)).ReadString('\n') // the end of the input means no
	if slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(line))) {
		return nil
	}
	return errors.Join(ctx.Err(), errors.New(refused))
}

// showRemoval reports the failures, and with --json prints v.
func showRemoval(a *App, r api.Removal, v any) error {
	for _, item := range r.Failed {
		a.Notices.Printf("%s %s stays: %s", kindText(item.Kind), item.Name, item.Error)
	}
	err := a.Show(v, func(io.Writer) {})
	if err == nil && len(r.Failed) > 0 {
		return ExitCode(CodeFailure)
	}
	return err
}
