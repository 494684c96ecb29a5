// Package cli is ramify's command line: the everyday commands, and what all commands share.
// It links no more than a client of the daemon needs. See [Tools] for the rest.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/cmd/internal/interrupt"
	"github.com/ramify-vmm/ramify/guest/program"
	"github.com/ramify-vmm/ramify/vmm/client"
)

// The exit codes.
const (
	CodeFailure     = 1
	codeExecFailure = 125 // as timeout(1) and env(1): the lower codes are the command's
	codeInterrupted = interrupt.ExitCode
)

// Main carries out the process's command line and exits. tools may be nil.
func Main(tools Tools) {
	a := New(tools, os.Stdin, os.Stdout, os.Stderr)
	root, ctx := a.Root(), context.Background()
	// A signal that was caught just before an exec would be lost.
	if cmd, _, _ := root.Find(os.Args[1:]); cmd.Annotations[replacesProcess] == "" {
		ctx = interrupt.Context()
	}
	os.Exit(a.Run(ctx, root, os.Args[1:]))
}

// An ExitCode ends the program with that code and no further message.
type ExitCode int

func (c ExitCode) Error() string { return fmt.Sprintf("exit code %d", int(c)) }

// Run carries out one command line on the tree from [App.Root], and returns the exit code.
func (a *App) Run(ctx context.Context, root *cobra.Command, args []string) int {
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	a.Notices.EndBar()
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[ExitCode](err); ok {
		if code < 0 || code > math.MaxUint8 { // a guest's, which the system would cut to its last byte
			return codeExecFailure
		}
		return int(code)
	}
	if errors.Is(err, context.Canceled) {
		return codeInterrupted
	}
	if cmd.HasSubCommands() {
		// The error may be about a flag of the unknown command, or come before any flag was read.
		if !cmd.Flags().Parsed() {
			_ = cmd.ParseFlags(args) // it keeps the words before a bad flag
		}
		if words := cmd.Flags().Args(); len(words) > 0 {
			err = unknownCommand(cmd, words)
		}
	}
	a.Notices.Printf("%v", err)
	if cmd.Annotations[passesExitCode] != "" {
		return codeExecFailure
	}
	return CodeFailure
}

// An App is what all commands share.
type App struct {
	Tools   Tools // nil in ramify itself
	Stdin   io.Reader
	Stdout  io.Writer
	Notices *Notices

	JSON      bool
	timings   bool
	quiet     bool
	force     bool
	envFiles  []string
	url       string
	authority string
	target    *client.Target      // takes the place of those two
	settings  map[string][]string // the daemon's, by flag
}

// New returns an App for one command line.
func New(tools Tools, stdin io.Reader, stdout, stderr io.Writer) *App {
	return &App{Tools: tools, Stdin: stdin, Stdout: stdout, Notices: newNotices(stderr)}
}

// Input returns standard input, which ends with ctx.
func (a *App) Input(ctx context.Context) io.Reader { return Interruptible(ctx, a.Stdin) }

// Interruptible is in, which an interruption cuts off even while it is silent.
// The Read that is then blocked ends with the process.
func Interruptible(ctx context.Context, in io.Reader) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(ctx, func() { _ = w.CloseWithError(ctx.Err()) })
	go func() {
		_, err := io.Copy(w, in)
		_ = w.CloseWithError(err) // the reader reports it
	}()
	return r
}

// Root builds the tree of commands.
func (a *App) Root() *cobra.Command {
	root := &cobra.Command{
		Use:   "ramify",
		Short: "Branch a running Linux VM",
		Long: `ramify boots Linux VMs and branches them while they run: each child starts from
the exact memory, disk and CPU state of its source.

State lives in RAMIFY_HOME. The first command that needs the daemon starts it.
With --url, commands go to a daemon on TCP instead.
A VM is addressed by its name, its id or a unique prefix of its id.`,
		Example: `  ramify boot --name a
  ramify exec a -- sh -c 'echo hello >/greeting'
  ramify branch a -n 3`,
		Version:            program.Version(),
		SilenceUsage:       true,
		SilenceErrors:      true,
		DisableSuggestions: true,
	}
	root.PersistentFlags().BoolVar(&a.JSON, "json", false, "print the result as JSON")
	a.addDaemonFlags(root.PersistentFlags())
	root.SetFlagErrorFunc(flagError)
	root.SetOut(a.Stdout)
	root.SetErr(a.Notices.w)

	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, c := range commands {
			c.GroupID = title
			root.AddCommand(c)
		}
	}
	section("VMs", bootCommand(a), runCommand(a), lsCommand(a), inspectCommand(a), statsCommand(a), portCommand(a), logsCommand(a), a.tool("dirty"),
		updateCommand(a), renameCommand(a), stopCommand(a), startCommand(a), restartCommand(a), rmCommand(a), poolCommand(a), secretCommand(a))
	section("Working in a VM", execCommand(a), jobCommand(a), cpCommand(a), diffCommand(a), evalCommand(a), a.tool("mcp"))
	section("Branches and the store", branchCommand(a), migrateCommand(a), suspendCommand(a), resumeCommand(a), rollbackCommand(a), snapshotCommand(a), imageCommand(a), dfCommand(a), pruneCommand(a))
	section("The daemon and its host", serveCommand(a), statusCommand(a), shutdownCommand(a),
		a.tool("doctor"), a.tool("selftest"), versionCommand(a), a.tool("guest-files"), a.tool("bench"))
	a.addCompletions(root)
	addCobrasCommands(root)
	return root
}

// addCobrasCommands adds those that cobra would add at the last moment, and without examples.
func addCobrasCommands(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for path, example := range map[string]string{
		"help":                  "ramify help snapshot push",
		"completion":            "source <(ramify completion bash)",
		"completion bash":       "source <(ramify completion bash)",
		"completion zsh":        "source <(ramify completion zsh)",
		"completion fish":       "ramify completion fish | source",
		"completion powershell": "ramify completion powershell | Out-String | Invoke-Expression",
	} {
		cmd, _, _ := root.Find(strings.Fields(path)) // each has just been added
		cmd.Example = "  " + example
	}
}
