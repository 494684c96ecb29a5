package tools

import (
	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/cmd/internal/cli"
	"github.com/ramify-vmm/ramify/vmm/bench"
)

const emulatedDefaults = `

The defaults are those for direct KVM. On the emulated host they are smaller, and
the report names them.`

func subjectFlags(cmd *cobra.Command, subject *bench.Subject) {
	cmd.Flags().BoolVar(&subject.Linux, "linux", false, "run Linux instead of the workload guest")
	cmd.Flags().Var(cli.NameFlag(&subject.Image, "IMAGE"), "image", "run Linux with this built-in image")
}

func roundsFlag(cmd *cobra.Command, rounds *int, usage string) {
	cmd.Flags().VarP(positiveFlag(rounds), "rounds", "n", usage)
}

func benchQuickCommand(a *app) *cobra.Command {
	return a.hostedSuite(&cobra.Command{
		Use:   "quick",
		Short: "Run the branching suites at small sizes, in under a minute",
		Long: `Run size, dirty, chain, fanout, rollback and floor with the workload guest, at small
sizes and with few rounds, and end with one table of their targets.`,
		Example: `  ramify bench quick`,
	}, bench.Quick()...)
}

func benchSizeCommand(a *app) *cobra.Command {
	var suite bench.Size
	cmd := &cobra.Command{
		Use:   "size",
		Short: "Time a branch by the size of memory, in each mode, on disk and on tmpfs",
		Long: `Branch a guest that spins, writes nothing and has all of its memory in use: at each
size, in the modes live, diff and full, with the store on disk and on tmpfs.` + emulatedDefaults,
		Example: `  ramify bench size --out results
  ramify bench size --sizes 64M,128M --disk-only -n 2`,
	}
	cmd.Flags().Var(sizesFlag(&suite.Sizes), "sizes", "the sizes of memory (default 256M,1G,4G)")
	cmd.Flags().BoolVar(&suite.DiskOnly, "disk-only", false, "leave out the store on tmpfs")
	roundsFlag(cmd, &suite.Rounds, "time each cell N times, and the live ones that a target compares 3N (default 3)")
	subjectFlags(cmd, &suite.Subject)
	cli.AddTrackerFlag(cmd, &suite.Tracker, "bitmap")
	return a.hostedSuite(cmd, &suite)
}

func benchDirtyCommand(a *app) *cobra.Command {
	var suite bench.Dirty
	cmd := &cobra.Command{
		Use:   "dirty",
		Short: "Time a branch by how much is dirty, and against a writer that never stops",
		Long: `Branch, live and as a diff, a guest that has just written some of its memory, in
order or every other page, and one that rewrites its pages without end. Report the
pause, and the time that the guest loses to write faults and to throttling.` + emulatedDefaults,
		Example: `  ramify bench dirty --out results
  ramify bench dirty --amounts 0,10M --endless 4M -n 2`,
	}
	cmd.Flags().Var(sizesFlag(&suite.Amounts), "amounts", "how much is dirty (default 0,10M,100M,1000M, of which the last only in order)")
	cmd.Flags().Var(cli.BytesFlag(&suite.Endless), "endless", "how much is rewritten without end (default 250M)")
	cmd.Flags().Var(cli.BytesFlag(&suite.Memory), "mem", "the guest's memory (default 2G)")
	roundsFlag(cmd, &suite.Rounds, "time each cell N times, and those that a target compares 2N or 3N (default 3)")
	subjectFlags(cmd, &suite.Subject)
	return a.hostedSuite(cmd, &suite)
}

func benchChainCommand(a *app) *cobra.Command {
	var suite bench.Chain
	cmd := &cobra.Command{
		Use:   "chain",
		Short: "Time many branches in a row, and resumes by their depth",
		Long: `Branch one guest again and again, each time after it has written pages of its own,
and keep every tag. Then time from a resume to the first response at each depth.` + emulatedDefaults,
		Example: `  ramify bench chain --out results
  ramify bench chain --branches 10 --depths 1,10 -n 3`,
	}
	cmd.Flags().Var(positiveFlag(&suite.Branches), "branches", "how many branches to make (default 200)")
	cmd.Flags().Var(countsFlag(&suite.Depths), "depths", "the depths to resume (default 1,3,10,30,100)")
	cmd.Flags().Var(cli.BytesFlag(&suite.Own), "own", "how much each level writes (default 1M)")
	roundsFlag(cmd, &suite.Rounds, "resume each depth N times (default 30)")
	subjectFlags(cmd, &suite.Subject)
	return a.hostedSuite(cmd, &suite)
}

func benchStoreCommand(a *app) *cobra.Command {
	var suite bench.Store
	cmd := &cobra.Command{
		Use:   "store",
		Short: "Time requests by the number of tags, and a daemon's first resume",
		Long: `Compare requests to a daemon with those to one that has ten times as many tags, and
the first resume after a daemon's start with that of a snapshot ten times as large.
Time "ramify ls" as a whole process beside "git --version".` + emulatedDefaults,
		Example: `  ramify bench store
  ramify bench store --tags 20 --in-use 16M -n 5`,
	}
	cmd.Flags().Var(positiveFlag(&suite.Tags), "tags", "how many tags the smaller store has (default 200)")
	cmd.Flags().Var(cli.BytesFlag(&suite.InUse), "in-use", "how much memory the smaller snapshot has in use (default 200M)")
	roundsFlag(cmd, &suite.Rounds, "make each request N times (default 25)")
	return a.hostedSuite(cmd, &suite)
}

func benchMemoryCommand(a *app) *cobra.Command {
	var suite bench.Memory
	cmd := &cobra.Command{
		Use:   "memory",
		Short: "Time a guest's first use of its memory, beside QEMU and its templates",
		Long: `Time a booted guest's first write, a child's first read and first write, and a resume.
QEMU's children come from a template, in processes that were started ahead.` + emulatedDefaults,
		Example: `  ramify bench memory --in-use 256M`,
	}
	cmd.Flags().Var(cli.BytesFlag(&suite.InUse), "in-use", "how much is written and read; a child writes a quarter (default 1G)")
	roundsFlag(cmd, &suite.Rounds, "time each N times (default 5)")
	return a.hostedSuite(cmd, &suite)
}

func benchLayersCommand(a *app) *cobra.Command {
	var suite bench.Layers
	cmd := &cobra.Command{
		Use:   "layers",
		Short: "Measure what scattered writes add to the store, and time exports beside zstd",
		Long: `Commit a snapshot after writes in order, evenly spread and at random, and compare its
time and its size. Then time an export and an import beside zstd on the same bytes.` + emulatedDefaults,
		Example: `  ramify bench layers --written 4M --exported 128M`,
	}
	cmd.Flags().Var(cli.BytesFlag(&suite.Written), "written", "how much is written, among 32 times as much in use (default 16M)")
	cmd.Flags().Var(cli.BytesFlag(&suite.Exported), "exported", "how much memory the exported snapshot has in use (default 1G)")
	roundsFlag(cmd, &suite.Rounds, "commit each pattern N times, and export half as often (default 5)")
	return a.hostedSuite(cmd, &suite)
}

func benchFanoutCommand(a *app) *cobra.Command {
	var suite bench.Fanout
	cmd := &cobra.Command{
		Use:   "fanout",
		Short: "Time a branch into many children, and measure the memory of each",
		Long: `Branch a waiting guest into many children, and time until each is ready. Then
measure their memory, with their workers and the kernel's share. Other programs that take or
free memory meanwhile disturb that figure. A number of children that the host's
memory cannot hold is cut, and the report says so.` + emulatedDefaults,
		Example: `  ramify bench fanout --out results
  ramify bench fanout --linux --counts 1,20 -n 1`,
	}
	cmd.Flags().Var(countsFlag(&suite.Counts), "counts", "the numbers of children (default 1,10,100,1000, and 20 too for Linux)")
	cmd.Flags().Var(cli.BytesFlag(&suite.Memory), "mem", "each VM's memory (default 512M, and 256M for Linux)")
	roundsFlag(cmd, &suite.Rounds, "time each number N times (default 3)")
	subjectFlags(cmd, &suite.Subject)
	return a.hostedSuite(cmd, &suite)
}

func benchRollbackCommand(a *app) *cobra.Command {
	var suite bench.Rollback
	cmd := &cobra.Command{
		Use:   "rollback",
		Short: "Count resets a second, by the pages dirtied",
		Long: `Dirty some pages of a guest, roll it back, and time until it responds: in package vmm,
beside the restore of a new machine, and through the daemon. A ResetLoop is timed
beside its floor.` + emulatedDefaults,
		Example: `  ramify bench rollback --out results
  ramify bench rollback --pages 64 -n 20`,
	}
	cmd.Flags().Var(countsFlag(&suite.Pages), "pages", "the numbers of pages to dirty (default 1,8,64,512,4096)")
	cmd.Flags().Var(cli.BytesFlag(&suite.Memory), "mem", "the guest's memory (default 512M)")
	roundsFlag(cmd, &suite.Rounds, "time each number N times (default 50)")
	subjectFlags(cmd, &suite.Subject)
	return a.hostedSuite(cmd, &suite)
}

func benchFloorCommand(a *app) *cobra.Command {
	var suite bench.Floor
	cmd := &cobra.Command{
		Use:   "floor",
		Short: "Time the KVM calls and the copies that no VMM can avoid",
		Long: `Time the bare KVM calls that stop a vCPU, read and load its state, read the dirty log
and make a VM, a write fault, and plain copies. The live pause is timed among them.` + emulatedDefaults,
		Example: `  ramify bench floor`,
	}
	cmd.Flags().Var(cli.BytesFlag(&suite.Memory), "mem", "the guest's memory (default 2G)")
	cmd.Flags().Var(cli.BytesFlag(&suite.Copy), "copy", "the size of each copy (default 64M)")
	roundsFlag(cmd, &suite.Rounds, "time each N times (default 200)")
	return a.hostedSuite(cmd, &suite)
}

func benchPeerCommand(a *app) *cobra.Command {
	var suite bench.Peer
	cmd := &cobra.Command{
		Use:   "peer",
		Short: "Time a branch beside QEMU's save and restore of the same guest",
		Long: `Branch the same guest on the same KVM with ramify and with QEMU, and time the pause
and the time until a child is ready. QEMU migrates to a file in memory, and from there
into a process that was started ahead. With Linux, cold boots are timed too.` + emulatedDefaults,
		Example: `  ramify bench peer --out results
  ramify bench peer --linux -n 3`,
	}
	cmd.Flags().Var(sizesFlag(&suite.Sizes), "sizes", "the sizes of an idle guest (default 256M,2G,4G, and 256M for Linux)")
	cmd.Flags().Var(cli.BytesFlag(&suite.InUse), "in-use", "how much a workload guest has written, in two more cells (default 250M)")
	roundsFlag(cmd, &suite.Rounds, "time each cell N times (default 15)")
	subjectFlags(cmd, &suite.Subject)
	return a.hostedSuite(cmd, &suite)
}

func benchConfinementCommand(a *app) *cobra.Command {
	var suite bench.Confinement
	cmd := &cobra.Command{
		Use:   "confinement",
		Short: "Time a branch with confined workers and with unconfined ones",
		Long: `Time from a branch request to a ready child in two daemons, one of which does
not confine its workers: for one child, and for each of 20, most of whose workers
must first be started.` + emulatedDefaults,
		Example: `  ramify bench confinement -n 50`,
	}
	roundsFlag(cmd, &suite.Rounds, "branch one child N times, and 20 a tenth as often (default 100)")
	subjectFlags(cmd, &suite.Subject)
	return a.hostedSuite(cmd, &suite)
}
