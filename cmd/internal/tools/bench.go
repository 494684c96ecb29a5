package tools

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/cmd/internal/cli"
	"github.com/ramify-vmm/ramify/vmm/bench"
)

func benchCommand(a *app) *cobra.Command {
	return cli.Family(&cobra.Command{
		Use: "bench",
		Long: `Measure ramify. load and first-exec measure your daemon, with VMs, tags and pools
of their own. Every other suite starts a daemon of its own: on this machine's KVM
if that runs the suite's guest, and otherwise on an emulated host. A suite removes
what it has made. If it is interrupted, it prints what it has measured.`,
		Example: `  ramify bench quick
  ramify bench all --out results
  ramify bench load --workload idle`,
	},
		benchAllCommand(a),
		benchQuickCommand(a),
		benchSizeCommand(a),
		benchDirtyCommand(a),
		benchChainCommand(a),
		benchMemoryCommand(a),
		benchStoreCommand(a),
		benchLayersCommand(a),
		benchFanoutCommand(a),
		benchRollbackCommand(a),
		benchPeerCommand(a),
		benchMoveCommand(a),
		benchFloorCommand(a),
		benchConfinementCommand(a),
		benchTrackersCommand(a),
		benchIOCommand(a),
		benchCommandsCommand(a),
		benchE2BCommand(a),
		benchFeaturesCommand(a),
		benchLoadCommand(a),
		benchFirstExecCommand(a),
	)
}

func benchAllCommand(a *app) *cobra.Command {
	return a.hostedSuite(&cobra.Command{
		Use:   "all",
		Short: "Run every suite, and list each target as met or missed",
		Long: `Run every suite with its defaults, and end with one table of all targets. Exit
with 1 if a suite or one of its checks failed. A missed target is no failure.`,
		Example: `  ramify bench all --out results`,
	}, bench.All()...)
}

func benchLoadCommand(a *app) *cobra.Command {
	var suite bench.Load
	cmd := &cobra.Command{
		Use:   "load",
		Short: "Run cycles of create, exec and delete, and look for errors and leaks",
		Long: `Run cycles of create, exec and delete side by side, and print the times of each
phase and the cycles a second. Exit with 1 if a cycle failed, or if the daemon is
left with more sandboxes, workers, file descriptors, goroutines or files than before.
Other work on the same daemon disturbs both the times and that count.`,
		Example: `  ramify bench load --workload idle -n 5000 -c 16
  ramify bench load -n 200 -c 4 --csv >load.csv`,
	}
	cmd.Flags().IntVarP(&suite.Cycles, "cycles", "n", 200, "run `N` cycles")
	cmd.Flags().IntVarP(&suite.Concurrency, "concurrency", "c", 4, "run `N` at a time")
	return a.suiteCommand(cmd, &suite.Guest, &suite)
}

func benchFirstExecCommand(a *app) *cobra.Command {
	var suite bench.FirstExec
	cmd := &cobra.Command{
		Use:   "first-exec",
		Short: "Time from the request for a VM to its first command's result",
		Long: `Time from the request for a VM to its first command's result, for a cold boot, a
resume and a claim from a pool, beside the same command in a running VM.

For Linux, a claim should take at most twice a warm exec. That ratio of medians is
printed as met or missed.`,
		Example: `  ramify bench first-exec
  ramify bench first-exec --image python -n 30 --json`,
	}
	cmd.Flags().IntVarP(&suite.Rounds, "rounds", "n", 10, "time each of the four `N` times")
	return a.suiteCommand(cmd, &suite.Guest, &suite)
}

func benchTrackersCommand(a *app) *cobra.Command {
	var suite bench.Trackers
	cmd := &cobra.Command{
		Use:   "trackers",
		Short: "Compare the ways of tracking dirty pages",
		Long: `Give each tracker that the host has the same workloads. Time a harvest and a page's
first write, find how much a writer is slowed, and count the pages that are missed
or falsely dirty against a copy of memory.` + emulatedDefaults,
		Example: `  ramify bench trackers --out results`,
	}
	cmd.Flags().Var(cli.BytesFlag(&suite.Memory), "mem", "the guest's memory (default 2G)")
	cmd.Flags().Var(cli.BytesFlag(&suite.Written), "written", "how much it writes between two harvests (default 8M)")
	roundsFlag(cmd, &suite.Rounds, "try each tracker N times (default 9)")
	return a.hostedSuite(cmd, &suite)
}

func benchIOCommand(a *app) *cobra.Command {
	var suite bench.IO
	cmd := &cobra.Command{
		Use:   "io",
		Short: "Measure the throughput of disk, network and vsock, beside QEMU's",
		Long: `Move data through a Linux guest's disk, network and vsock, in both directions, and
through QEMU's virtio-blk and user networking. Nothing leaves loopback. Use a mounted
folder beside one that virtiofsd serves. In a project of 10,000 files, time
"cp --sync" of ten against a whole copy, and "diff" against a find.` + emulatedDefaults,
		Example: `  ramify bench io --amount 16M -n 3`,
	}
	cmd.Flags().Var(cli.BytesFlag(&suite.Amount), "amount", "the size of each transfer; the disk gets 16 times that, up to 2G (default 1G)")
	cmd.Flags().Var(positiveFlag(&suite.Files), "files", "how many small files go through the folder (default 10000)")
	cmd.Flags().Var(cli.NameFlag(&suite.Only, "PART"), "only", "measure only one of "+strings.Join(bench.IOParts(), ", "))
	roundsFlag(cmd, &suite.Rounds, "time each transfer N times (default 7)")
	return a.hostedSuite(cmd, &suite)
}

func benchCommandsCommand(a *app) *cobra.Command {
	var suite bench.Commands
	cmd := &cobra.Command{
		Use:   "commands",
		Short: "Time Linux through the command line, beside microsandbox",
		Long: `Time boot, exec, branch and cp as whole commands, and an idle guest's CPU time. If msb
is on PATH, microsandbox does the same, with no network and a home of its own. Then
time cp and a command's streams beside a published port.` + emulatedDefaults,
		Example: `  ramify bench commands -n 3`,
	}
	cmd.Flags().Var(cli.BytesFlag(&suite.Amount), "amount", "the size of each transfer (default 512M)")
	roundsFlag(cmd, &suite.Rounds, "time each N times (default 7)")
	return a.hostedSuite(cmd, &suite)
}

func benchMoveCommand(a *app) *cobra.Command {
	var suite bench.Move
	cmd := &cobra.Command{
		Use:   "move",
		Short: "Time migrations beside QEMU's, or a resume from a registry",
		Long: `Move the workload guest between two daemons over TLS, and between two QEMUs over plain
TCP, in a network namespace of the suite's own: on a fast link, and on one of 1 Gbit/s.
With --linux, time a first command from a registry, against a pull and a resume.` + emulatedDefaults,
		Example: `  ramify bench move
  ramify bench move --linux --files 512M`,
	}
	cmd.Flags().BoolVar(&suite.Linux, "linux", false, "time Linux from a registry, instead of migrations")
	cmd.Flags().Var(cli.BytesFlag(&suite.Files), "files", "with --linux, how much the guest has on its disk (default 2G)")
	cmd.Flags().Var(cli.BytesFlag(&suite.Memory), "mem", "the guest's memory (default 2G, or 256M with --linux)")
	cmd.Flags().Var(cli.BytesFlag(&suite.InUse), "in-use", "how much of its memory it has written (default 250M)")
	roundsFlag(cmd, &suite.Rounds, "time each N times (default 7, or 1 with --linux)")
	return a.hostedSuite(cmd, &suite)
}

func benchE2BCommand(a *app) *cobra.Command {
	var suite bench.E2B
	cmd := &cobra.Command{
		Use:   "e2b",
		Short: "Time E2B's API beside ramify's own",
		Long: `Time a command, a fork, and the upload and download of a small and a large file, with
the requests that E2B's SDK sends and with those of /v1, in the same VM.` + emulatedDefaults,
		Example: `  ramify bench e2b`,
	}
	cmd.Flags().Var(cli.BytesFlag(&suite.Amount), "amount", "the size of the large file (default 128M)")
	roundsFlag(cmd, &suite.Rounds, "time each N times, and what is short ten times as often (default 15)")
	return a.hostedSuite(cmd, &suite)
}

func benchFeaturesCommand(a *app) *cobra.Command {
	var suite bench.Features
	cmd := &cobra.Command{
		Use:   "features",
		Short: "Time each feature on a small input and on one ten times larger",
		Long: `Time each feature whose work grows with its input, through the command line and the Go
client. One is listed as missed if ten times the input takes over 15 times as long, or if
each further byte or file costs over 10 times its floor, which is to write it on the host.` + emulatedDefaults,
		Example: `  ramify bench features
  ramify bench features --linux`,
	}
	cmd.Flags().BoolVar(&suite.Linux, "linux", false, "time the features of files and commands, instead of those of snapshots and many VMs")
	roundsFlag(cmd, &suite.Rounds, "time each N times (default 3)")
	return a.hostedSuite(cmd, &suite)
}
