package cli

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/guest/program"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

// Tools is the work that needs large libraries. Only ramify-tools links it, and ramify
// becomes that program when it meets such work, so that the everyday commands start fast.
type Tools interface {
	// Command returns one of the commands in toolSummaries.
	Command(a *App, path string) *cobra.Command
	// EnsureImage pulls a container image, unless the daemon has it.
	EnsureImage(ctx context.Context, c *client.Client, reference string) error
	// PullLazily returns a tag that can be resumed while the rest of a pushed snapshot arrives.
	PullLazily(ctx context.Context, a *App, c *client.Client, reference string) (tag string, _ error)
}

// toolSummaries has what ramify knows of the commands that [Tools] supplies.
var toolSummaries = map[string]string{
	"dirty":           "Watch which pages a VM writes",
	"mcp":             "Give an agent VMs, as a server of the Model Context Protocol",
	"image pull":      "Pull a container image from its registry",
	"image import":    "Make an image from an archive, a directory or an ext4 file",
	"snapshot export": "Write a snapshot to one compressed file",
	"snapshot import": "Import a snapshot that was exported",
	"snapshot push":   "Send a snapshot to an OCI registry",
	"snapshot pull":   "Pull a snapshot from an OCI registry",
	"doctor":          "Find out what this machine can do, and how to fix what it cannot",
	"selftest":        "Boot, branch, resume and roll back Linux on this machine, and print a report",
	"guest-files":     "Write a kernel, an initramfs and images into a directory",
	"bench":           "Measure ramify",
}

// replacesProcess annotates the commands that become another program.
const replacesProcess = "replaces-process"

// tool returns the command at path. Without Tools, that is a stub which leaves its flags,
// its help and its completions to ramify-tools.
func (a *App) tool(path string) *cobra.Command {
	if a.Tools != nil {
		cmd := a.Tools.Command(a, path)
		cmd.Short = toolSummaries[path]
		return cmd
	}
	cmd := &cobra.Command{
		Use: path[strings.LastIndex(path, " ")+1:], Short: toolSummaries[path],
		Annotations: map[string]string{replacesProcess: "yes"}, DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error { return execTools() },
		ValidArgsFunction: func(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
			_ = execTools() // a completion has nowhere to show an error
			return nil, cobra.ShellCompDirectiveError
		},
	}
	cmd.SetHelpFunc(func(*cobra.Command, []string) { a.Notices.Say(execTools().Error()) })
	return cmd
}

// execTools starts the command line afresh in ramify-tools. It returns only on failure.
func execTools() error {
	path, err := program.Find(program.Tools)
	if err != nil {
		return err
	}
	return fmt.Errorf("run %s: %w", path, syscall.Exec(path, os.Args, os.Environ()))
}

// ensureImage pulls an image whose name is a reference, unless the daemon has it. That may
// start the command afresh, so it must come before the command reads its input or changes anything.
func (a *App) ensureImage(ctx context.Context, c *client.Client, image string) error {
	switch {
	case !api.IsImageReference(image):
		return nil
	case a.Tools != nil:
		return a.Tools.EnsureImage(ctx, c, image)
	}
	stored, err := c.Images(ctx)
	if err != nil || slices.ContainsFunc(stored, func(s api.Image) bool { return s.Name == image }) {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return execTools()
}

// ensureSnapshot returns the tag for a tag or a reference. It comes first, as [App.ensureImage] does.
func ensureSnapshot(ctx context.Context, a *App, c *client.Client, name string) (tag string, _ error) {
	switch {
	case !api.IsImageReference(name):
		return name, nil
	case a.Tools != nil:
		return a.Tools.PullLazily(ctx, a, c, name)
	}
	return "", execTools()
}
