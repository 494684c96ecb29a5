package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/guest/wire/filetree"
	"github.com/ramify-vmm/ramify/guest/wire/tarball"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/dirsync"
)

// parseLocation reads VM:PATH as scp(1) does: a slash before the colon makes it local.
func parseLocation(text string) client.Location {
	vm, path, found := strings.Cut(text, ":")
	switch {
	case !found || vm == "" || strings.Contains(vm, "/"):
		return client.Location{Path: text}
	case path == "":
		return client.Location{VM: vm, Path: "/"}
	}
	return client.Location{VM: vm, Path: path}
}

func isStream(l client.Location) bool { return l == client.Location{Path: "-"} }

func inHome(l client.Location) bool { return l.VM != "" && strings.HasPrefix(l.Path, "~") }

// A copyJob is one cp command.
type copyJob struct {
	*App
	args    []string
	sources []client.Location
	to      client.Location

	owner                   string
	exclude                 []string
	sync, dryRun, overwrite bool
	limit                   int64
}

func cpCommand(a *App) *cobra.Command {
	j := copyJob{App: a}
	cmd := &cobra.Command{
		Use:   "cp SRC... DST",
		Short: "Copy or sync files into a VM, out of one, or between two",
		Long: `Copy files and directories with their modes, times, links and holes. A path in a VM
is VM:PATH. Write a local name that holds a colon as ./NAME. In a VM, the files go to
the image's user.

If DST is a directory, or there are several SRC, each lands inside it; otherwise SRC
becomes DST. Missing parents are made. SRC/. stands for a directory's contents, and -
for one file's bytes on standard input or output. If DST is a symbolic link, the copy
goes where it leads.

With --sync, the directory DST gets the contents of the directory SRC. Only what differs
is sent, deletions too, and what git ignores on this machine is left alone. Out of a
VM, it keeps your own changes, stops if a file has changed on both sides, and never
writes into .git.`,
		Example: `  ramify cp src go.mod a:/work
  ramify cp a:/work/out/. results
  ramify cp a:/work/out b:/in
  ramify cp --sync . a:/app
  ramify cp --sync --dry-run a:/app .
  date | ramify cp - a:/tmp/now`,
		Args: Arity(2, Many),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if err := j.parse(args); err != nil {
				return UsageError(cmd, err)
			}
			return nil
		},
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, _ []string) error {
			if c.MaxCopyBytes = j.limit; j.sync {
				return j.runSync(ctx, c)
			}
			return j.run(ctx, c)
		}),
	}
	f := cmd.Flags()
	f.BoolVar(&j.sync, "sync", false, "send only what differs, carry deletions, and leave out what git ignores")
	f.StringArrayVar(&j.exclude, "exclude", nil, "leave out what matches `PATTERN`, which is as in .gitignore; may be repeated")
	f.BoolVarP(&j.dryRun, "dry-run", "n", false, "only list what would be copied or deleted")
	f.Var(NameFlag(&j.owner, "USER[:GROUP]"), "chown", "give the files in a VM to this user (default the image's, or root)")
	f.BoolVar(&j.overwrite, "overwrite", false, "let a sync out of a VM replace and delete files that have changed on this machine")
	f.BoolVarP(&a.force, "force", "f", false, "do not ask before a sync deletes most of DST")
	f.Var(BytesFlag(&j.limit), "max-size", "stop a copy out of a VM that would write more than this (default 64G)")
	return cmd
}

func (j *copyJob) parse(args []string) error {
	j.args, j.to = args, parseLocation(args[len(args)-1])
	names := map[string]bool{}
	for _, arg := range args[:len(args)-1] {
		from := parseLocation(arg)
		name := tarball.Name(from.Path)
		switch {
		case from.Path == "" || j.to.Path == "":
			return errors.New("a path is empty")
		case inHome(from) || inHome(j.to):
			return errors.New("~ is not expanded in a VM; give the whole path")
		case from.VM == "" && j.to.VM == "":
			return errors.New("one of SRC and DST must be VM:PATH")
		case names[name] && name != ".":
			return fmt.Errorf("two sources are named %q, and one would overwrite the other", name)
		}
		j.sources, names[name] = append(j.sources, from), true
	}
	streams, several := isStream(j.to) || slices.ContainsFunc(j.sources, isStream), len(j.sources) > 1
	switch {
	case streams && (several || j.sync || j.dryRun || len(j.exclude) > 0):
		return errors.New("- stands for one file, so it excludes other sources, --sync, --exclude and --dry-run")
	case isStream(j.to) && j.JSON:
		return errors.New("the file and --json cannot share standard output")
	case j.sync && (several || j.sources[0].VM != "" && j.to.VM != ""):
		return errors.New("--sync takes one directory on this machine and one in a VM")
	case j.owner != "" && j.to.VM == "":
		return errors.New("--chown is for a copy into a VM; on this machine, the files are yours")
	case j.overwrite && (!j.sync || j.to.VM != ""):
		return errors.New("--overwrite is for --sync out of a VM")
	case several:
		j.to.Path += "/."
	}
	return nil
}

// meter returns what shows a copy's progress on a terminal.
func meter(a *App, task string) func(done, total int64) {
	return func(done, total int64) { a.Notices.Bar(api.Progress{Text: task, Done: done, Total: total}) }
}

// A copyReport is what cp prints with --json.
type copyReport struct {
	// From is the first source.
	From  string   `json:"from"`
	To    string   `json:"to"`
	Files []string `json:"files,omitempty"`
	*dirsync.Result
}

func (j *copyJob) report() copyReport { return copyReport{From: j.args[0], To: j.args[len(j.args)-1]} }

func (j *copyJob) run(ctx context.Context, c *client.Client) (err error) {
	report := j.report()
	options := client.CopyOptions{Owner: j.owner, Exclude: j.exclude}
	if j.dryRun {
		options.DryRun = func(name string) { report.Files = append(report.Files, filetree.Quote(name)) }
	}
	for i, from := range j.sources {
		options.Meter = &client.Meter{Text: "copying " + j.args[i], Total: -1, Report: j.Notices.Bar}
		switch {
		case isStream(from):
			err = c.Upload(ctx, j.to, j.owner, j.Input(ctx))
		case isStream(j.to):
			err = c.ReadFile(ctx, from.VM, from.Path, j.Stdout)
		default:
			err = c.Copy(ctx, from, j.to, options)
		}
		if err != nil {
			return err
		}
	}
	return j.Show(report, func(w io.Writer) {
		for _, name := range report.Files {
			fmt.Fprintln(w, name)
		}
	})
}

func (j *copyJob) runSync(ctx context.Context, c *client.Client) (err error) {
	options := dirsync.Options{Exclude: j.exclude, DryRun: j.dryRun, Owner: j.owner, Overwrite: j.overwrite, Progress: meter(j.App, "syncing "+j.args[0])}
	if j.force {
		options.Confirm = func(int, int) error { return nil }
	} else if canAsk(j.App) {
		options.Confirm = func(deleted, total int) error {
			return ask(ctx, j.App, fmt.Sprintf("Delete %d of the %d files in %q?", deleted, total, j.args[1]), "nothing was changed")
		}
	}
	var result dirsync.Result
	if from := j.sources[0]; from.VM == "" {
		result, err = dirsync.In(ctx, c, from.Path, j.to, options)
	} else {
		result, err = dirsync.Out(ctx, c, from, j.to.Path, options)
	}
	if err != nil {
		return err
	}
	report := j.report()
	report.Result = &result
	return j.Show(report, func(w io.Writer) {
		if j.dryRun || j.to.VM == "" {
			printChanges(w, result.Changes)
		}
		if n := len(result.Kept); n == 1 {
			j.Notices.Printf("kept %s, which has changed only on this machine", result.Kept[0])
		} else if n > 1 {
			j.Notices.Printf("kept %s and %d more, which have changed only on this machine", result.Kept[0], n-1)
		}
	})
}
