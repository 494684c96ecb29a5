package tools

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/cmd/internal/cli"
	"github.com/ramify-vmm/ramify/cmd/internal/tty"
	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/travel"
)

func snapshotExportCommand(a *app) *cobra.Command {
	var options travel.Options
	return withOptions(&options, &cobra.Command{
		Use: "export TAG FILE",
		Long: `Write a snapshot to one compressed file, with its image, labels and network
restrictions. FILE may be - for standard output. It holds all of the guest's memory
and disk, secrets included. Variables from -e are left out unless you give --with-env.`,
		Example: `  ramify snapshot export t1 t1.ramify
  ramify snapshot export t1 - | ssh other ramify snapshot import -`,
		Args: cli.Arity(2, 2),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case args[1] == "":
				return cli.UsageError(cmd, errors.New("the file's name is empty"))
			case args[1] == "-" && (a.JSON || tty.File(a.Stdout) != nil):
				return cli.UsageError(cmd, errors.New("the snapshot needs standard output to itself: name a file, or redirect it and leave out --json"))
			}
			return nil
		},
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			if args[1] == "-" {
				defer a.Notices.EndBar()
				t, err := options.Export(ctx, c, args[0], a.Stdout)
				if err == nil {
					a.showOmitted(t, sendRemedy)
				}
				return err
			}
			t, err := options.ExportFile(ctx, c, args[0], args[1])
			if err != nil {
				return err
			}
			return a.showTransfer(t, "wrote", args[1], sendRemedy)
		}),
	})
}

func snapshotImportCommand(a *app) *cobra.Command {
	var how travel.Arrival
	cmd := &cobra.Command{
		Use: "import FILE [TAG]",
		Long: `Verify an exported snapshot, and then tag it. FILE may be - for standard input,
and TAG defaults to the one that it had.`,
		Example: `  ramify snapshot import t1.ramify
  ramify snapshot import t1.ramify base --replace`,
		RunE: func(cmd *cobra.Command, args []string) error {
			var source io.Reader
			if args[0] == "-" {
				source = a.Input(cmd.Context())
			} else {
				f, err := os.Open(args[0])
				if err != nil {
					return err
				}
				defer f.Close()
				source = f
			}
			return a.Connected(cmd.Context(), func(c *client.Client) error {
				t, err := travel.Import(cmd.Context(), c, source, how)
				if err != nil {
					return err
				}
				return a.showTransfer(t, "took", t.Tag, takeRemedy)
			})
		},
	}
	return withArrival(cmd, &how)
}

func snapshotPushCommand(a *app) *cobra.Command {
	var options travel.Options
	return withOptions(&options, &cobra.Command{
		Use: "push TAG REF",
		Long: `Send a snapshot to an OCI registry, with your Docker credentials. Only the chunks
that the repository lacks are sent. They hold all of the guest's memory and disk,
secrets included. Variables from -e are left out unless you give --with-env.`,
		Example: "  ramify snapshot push t1 registry.example.com/team/templates:t1",
		Args:    cli.Arity(2, 2),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			t, err := options.Push(ctx, c, args[0], args[1])
			if err != nil {
				return err
			}
			return a.showTransfer(t, "sent", t.Reference, sendRemedy)
		}),
	})
}

func snapshotPullCommand(a *app) *cobra.Command {
	var (
		how  travel.Arrival
		lazy bool
	)
	cmd := withArrival(&cobra.Command{
		Use: "pull REF [TAG]",
		Long: `Fetch the chunks of a pushed snapshot that the store lacks, verify it, and then tag
it. TAG defaults to the one that it had.

With --lazy, tag it once its memory is here, and leave its disk to the daemon. If the
daemon is pulling it already, this only renews the daemon's login.`,
		Example: "  ramify snapshot pull registry.example.com/team/templates:t1 base",
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			pull := travel.Pull
			if lazy {
				pull = travel.PullLazily
			}
			t, err := pull(ctx, c, args[0], how)
			if err != nil {
				return err
			}
			return a.showTransfer(t, "took", t.Tag, takeRemedy)
		}),
	}, &how)
	cmd.Flags().BoolVar(&lazy, "lazy", false, "return once it can be resumed, and let the daemon fetch the rest")
	return cmd
}

// withOptions gives cmd the flags that export and push share.
func withOptions(options *travel.Options, cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&options.WithEnv, "with-env", false, "include the values of the variables from -e, in plain text")
	return cmd
}

// withArrival gives cmd, whose first argument is a source, the rest that import and pull share.
func withArrival(cmd *cobra.Command, how *travel.Arrival) *cobra.Command {
	var limit *int64
	cmd.Flags().BoolVar(&how.Replace, "replace", false, "replace a snapshot that has this TAG")
	cmd.Flags().Var(cli.SizeFlag(&limit), "max-size", "refuse a snapshot that unpacks to more than this (default 64G)")
	cmd.Args = cli.Arity(1, 2)
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 2 {
			if how.Tag = args[1]; how.Tag == "" {
				return cli.UsageError(cmd, errors.New("the tag is empty"))
			}
		}
		if limit != nil {
			how.MaxBytes = max(*limit, 1)
		}
		return nil
	}
	return cmd
}

// What each side can do about variables that were left out.
const (
	sendRemedy = "--with-env includes their values"
	takeRemedy = "set them with `ramify resume -e KEY=VALUE`"
)

func (a *app) showTransfer(t travel.Transfer, verb, result, remedy string) error {
	return a.Show(t, func(w io.Writer) {
		a.Notices.Printf("%s %d of %d chunks, %s", verb, t.MovedLayers, t.Layers, size.Format(t.MovedBytes))
		a.showOmitted(t, remedy)
		fmt.Fprintln(w, result)
	})
}

func (a *app) showOmitted(t travel.Transfer, remedy string) {
	if len(t.OmittedEnv) > 0 {
		a.Notices.Printf("these variables were left out: %s; %s", strings.Join(t.OmittedEnv, ", "), remedy)
	}
}
