package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/cmd/ramify/internal/printable"
	"github.com/ramify-vmm/ramify/vmm/bench"
	"github.com/ramify-vmm/ramify/vmm/client"
)

func (a *app) bench() *cobra.Command {
	return family(&cobra.Command{
		Use:   "bench",
		Short: "Measure the daemon",
		Long: `Measure the daemon. A suite uses only VMs, tags and pools of its own, and removes
them. If it is interrupted, it prints what it has measured.`,
		Example: `  ramify bench load --workload idle
  ramify bench first-exec`,
	}, a.benchLoad(), a.benchFirstExec())
}

// suiteCommand completes the command of a suite, whose settings are read once
// the flags are parsed.
func (a *app) suiteCommand(cmd *cobra.Command, guest *bench.Guest, suite bench.Suite) *cobra.Command {
	var csv bool
	f := cmd.Flags()
	f.Var(nameFlag(&guest.Image, "IMAGE"), "image", "the Linux guest's image (default busybox)")
	f.Var(nameFlag(&guest.Workload, "SPEC"), "workload", "run the workload guest, such as idle, instead of Linux")
	f.Var(sizeFlag(&guest.MemoryBytes), "mem", "each VM's memory (default 512M)")
	f.BoolVar(&csv, "csv", false, "print the result as CSV")

	cmd.Args = arity(0, 0)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if csv && a.json {
			return usageError(cmd, errors.New("give --csv or --json, not both"))
		}
		if err := suite.Check(); err != nil {
			return usageError(cmd, err)
		}
		return a.connected(cmd.Context(), func(c *client.Client) error {
			c.Progress = a.notices.once()
			report, err := bench.Run(cmd.Context(), c, suite, bench.Options{Remote: a.remoteURL(), Progress: a.notices.count})
			if report != nil && len(report.Series)+len(report.Checks) > 0 {
				err = errors.Join(err, a.showReport(report, csv))
			}
			if err == nil && !report.Sound() {
				return errors.New("a check failed")
			}
			return err
		})
	}
	return cmd
}

func (a *app) showReport(report *bench.Report, csv bool) error {
	a.notices.endBar()
	if a.json {
		return a.showJSON(report)
	}
	write := report.WriteText
	if csv {
		write = report.WriteCSV
	}
	w := printable.Writer(a.stdout)
	return errors.Join(write(w), w.Close())
}

func (a *app) benchLoad() *cobra.Command {
	var suite bench.Load
	cmd := &cobra.Command{
		Use:   "load",
		Short: "Run cycles of create, exec and delete, and look for errors and leaks",
		Long: `Run cycles of create, exec and delete side by side, and print the times of each
phase and the cycles a second. Exit with 1 if a cycle failed, or if the daemon is
left with more sandboxes, workers, descriptors, goroutines or files than before.
Other work on the same daemon disturbs both the times and that count.`,
		Example: `  ramify bench load --workload idle -n 5000 -c 16
  ramify bench load -n 200 -c 4 --csv >load.csv`,
	}
	cmd.Flags().IntVarP(&suite.Cycles, "cycles", "n", 200, "run `N` cycles")
	cmd.Flags().IntVarP(&suite.Concurrency, "concurrency", "c", 4, "run `N` at a time")
	return a.suiteCommand(cmd, &suite.Guest, &suite)
}

func (a *app) benchFirstExec() *cobra.Command {
	var suite bench.FirstExec
	cmd := &cobra.Command{
		Use:   "first-exec",
		Short: "Time from the request for a VM to its first command's result",
		Long: `Time from the request for a VM to its first command's result, for a cold boot, a
resume and a claim from a pool, beside the same command in a running VM.

For Linux, a claim should take at most twice a warm exec, and a cold boot at least
100 times a claim. Each ratio of medians is printed as met or missed.`,
		Example: `  ramify bench first-exec
  ramify bench first-exec --image python -n 30 --json`,
	}
	cmd.Flags().IntVarP(&suite.Rounds, "rounds", "n", 10, "time each of the four `N` times")
	return a.suiteCommand(cmd, &suite.Guest, &suite)
}
