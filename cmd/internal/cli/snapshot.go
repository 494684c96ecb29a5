package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

func snapshotCommand(a *App) *cobra.Command {
	return Family(&cobra.Command{
		Use:     "snapshot",
		Aliases: []string{"snapshots"},
		Short:   "Make, inspect, share and remove snapshots",
		Example: `  ramify snapshot create a t1
  ramify snapshot ls`,
	}, snapshotCreateCommand(a), snapshotLsCommand(a), snapshotInfoCommand(a), snapshotRmCommand(a), snapshotVerifyCommand(a), snapshotDiffCommand(a), snapshotCompactCommand(a),
		a.tool("snapshot export"), a.tool("snapshot import"), a.tool("snapshot push"), a.tool("snapshot pull"))
}

func snapshotCreateCommand(a *App) *cobra.Command {
	var req api.BranchRequest
	var run, ready string
	timeout := 5 * time.Minute
	cmd := &cobra.Command{
		Use:   "create VM TAG",
		Short: "Store a snapshot of a running VM",
		Long: `Store a snapshot of a running VM. To make a warmed template, --run starts a service
first, and --ready is tried until it succeeds. Both are lines for the guest's sh. With
--run alone, the snapshot is taken once that has ended.`,
		Example: `  ramify snapshot create a t1
  ramify snapshot create a web --run 'httpd -f -h /www' --ready 'wget -q -O /dev/null localhost'`,
		Args: Arity(2, 2),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if req.Tag = args[1]; req.Tag == "" {
				return UsageError(cmd, errors.New("the tag is empty"))
			}
			return nil
		},
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			if run != "" || ready != "" {
				if _, err := c.Snapshot(ctx, req.Tag); err == nil && !req.Replace {
					return fmt.Errorf("snapshot %q exists; choose another tag, or give --replace", req.Tag)
				}
				if err := c.WarmUp(ctx, args[0], client.Service{Run: shellLine(run), Ready: shellLine(ready), Timeout: timeout}); err != nil {
					return err
				}
			}
			b, err := c.Branch(ctx, args[0], req)
			if err != nil {
				return err
			}
			return a.showStored(b)
		}),
	}
	addCaptureFlags(cmd, &req)
	cmd.Flags().BoolVar(&req.Replace, "replace", false, "replace a snapshot that has this TAG, once the new one is stored")
	cmd.Flags().Var(NameFlag(&run, "CMD"), "run", "start this in the guest first")
	cmd.Flags().Var(NameFlag(&ready, "CMD"), "ready", "wait until this succeeds in the guest")
	cmd.Flags().Var(DurationFlag(&timeout), "timeout", "give up on --run and --ready after this long (default 5m)")
	a.addTimingsFlag(cmd)
	return cmd
}

// shellLine hands a line that the user wrote for a shell to the guest's.
func shellLine(line string) []string {
	if line == "" {
		return nil
	}
	return []string{"sh", "-c", line}
}

func condition(s api.Snapshot) string {
	switch {
	case s.Status == api.SnapshotPulling:
		return pullText(*cmp.Or(s.Pull, &api.Pull{}))
	case s.Status != api.SnapshotReady:
		return s.Status + ": " + s.Warning
	case s.Suspended:
		return "suspended"
	}
	return s.Status
}

func snapshotLsCommand(a *App) *cobra.Command {
	var tree bool
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the snapshots",
		Long:    "List the snapshots. STORED is the size of all the data that a snapshot needs,\nand OWN is the disk space that no other tag shares. The status suspended marks\na snapshot that a VM was suspended to, also once that VM runs again.",
		Example: "  ramify snapshot ls\n  ramify snapshot ls --tree",
		Args:    Arity(0, 0),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, _ []string) error {
			all, err := c.Snapshots(ctx)
			if err != nil {
				return err
			}
			return showList(a, all, func(s api.Snapshot) string { return s.Tag }, func(w io.Writer) {
				Row(w, "TAG", "SOURCE", "GUEST", "MEMORY", "STORED", "OWN", "AGE", "STATUS")
				list := func(lines string, s api.Snapshot) {
					Row(w, lines+s.Tag, s.SourceName, guestOf(s.Image, s.Workload), size.Format(s.MemoryBytes),
						size.Format(s.StoredBytes), size.Format(s.OwnBytes), age(s.CreatedAtUnix), condition(s))
				}
				if tree {
					for _, t := range lineage(all) {
						list(t.lines, t.Snapshot)
					}
					return
				}
				for _, s := range all {
					list("", s)
				}
			})
		}),
	}
	cmd.Flags().BoolVar(&tree, "tree", false, "draw each snapshot below its nearest ancestor that has a tag; below 8 levels, a number gives the depth")
	return a.addQuietFlag(cmd, "tags")
}

func snapshotInfoCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:     "info TAG",
		Short:   "Describe a snapshot",
		Example: "  ramify snapshot info t1",
		Args:    Arity(1, 1),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			s, err := c.Snapshot(ctx, args[0])
			if err != nil {
				return err
			}
			return a.Show(s, func(w io.Writer) {
				Row(w, "tag", s.Tag)
				Row(w, "id", s.SnapshotID)
				Row(w, "status", condition(s.Snapshot))
				Row(w, "created", timeText(s.CreatedAtUnix))
				Row(w, "source", s.SourceName)
				Row(w, "guest", guestOf(s.Image, s.Workload))
				Row(w, "memory", size.Format(s.MemoryBytes))
				Row(w, "disk", size.Format(s.DiskBytes))
				Row(w, "cpus", s.CPUs)
				Row(w, "cpu", cmp.Or(s.CPU, "host"))
				Row(w, "dirty pages", s.DirtyPages)
				Row(w, "dirty blocks", s.DirtyBlocks)
				Row(w, "layers", s.Layers)
				Row(w, "stored", size.Format(s.StoredBytes))
				Row(w, "own", size.Format(s.OwnBytes))
				Row(w, "ancestors", strings.Join(s.Ancestors, " "))
				Row(w, "dependents", strings.Join(s.Dependents, " "))
			})
		}),
	}
}

func snapshotRmCommand(a *App) *cobra.Command {
	return a.addForceFlag(&cobra.Command{
		Use:     "rm TAG...",
		Short:   "Remove tags, and free the space that nothing else uses",
		Long:    "Remove tags, and free the space that nothing else uses. Other tags and running VMs are not affected.",
		Example: "  ramify snapshot rm t1 t2",
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			return a.removeAll(ctx, args, c.RemoveSnapshot)
		}),
	})
}

func snapshotVerifyCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:   "verify [TAG...]",
		Short: "Check every checksum of some snapshots, or of all",
		Long:  "Check every checksum of some snapshots, or of all. Exit with 1 if anything is damaged.",
		Example: `  ramify snapshot verify
  ramify snapshot verify t1`,
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			v, err := c.Verify(ctx, args...)
			if err != nil {
				return err
			}
			err = a.Show(v, func(w io.Writer) {
				for _, d := range v.Damage {
					fmt.Fprintln(w, d.Message)
				}
				if v.OK {
					fmt.Fprintln(w, "no damage found")
				}
			})
			if err == nil && !v.OK {
				return errors.New("the store is damaged; `ramify snapshot rm` and `ramify image rm` remove what is affected")
			}
			return err
		}),
	}
}

func snapshotDiffCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:     "diff TAG TAG",
		Short:   "List the ranges of memory and disk that differ between two snapshots",
		Example: "  ramify snapshot diff t1 t2",
		Args:    Arity(2, 2),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			d, err := c.Diff(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			return a.Show(d, func(w io.Writer) {
				a.Notices.Printf("%s of memory and %s of disk differ", size.Format(d.MemoryBytes), size.Format(d.DiskBytes))
				Row(w, "SPACE", "OFFSET", "LENGTH")
				list := func(space string, ranges []api.Range) {
					for _, r := range ranges {
						Row(w, space, fmt.Sprintf("%#x", r.Offset), size.Format(r.Length))
					}
				}
				list("memory", d.Memory)
				list("disk", d.Disk)
			})
		}),
	}
}

func snapshotCompactCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:   "compact TAG [NEW]",
		Short: "Merge a snapshot's layers",
		Long: `Merge a snapshot's layers, in place or as a copy under the tag NEW. The result
holds no page that was overwritten, and shares no layer with older tags.`,
		Example: `  ramify snapshot compact t9
  ramify snapshot compact t9 flat`,
		Args: Arity(1, 2),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			var to string
			if len(args) == 2 {
				to = args[1]
			}
			s, err := c.Compact(ctx, args[0], to)
			if err != nil {
				return err
			}
			return a.Show(s, func(w io.Writer) { fmt.Fprintln(w, s.Tag) })
		}),
	}
}
