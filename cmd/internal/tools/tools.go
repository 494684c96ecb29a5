// Package tools has the commands that need large libraries, which only ramify-tools links.
package tools

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/cmd/internal/cli"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/travel"
)

// All implements [cli.Tools].
type All struct{}

type app struct{ *cli.App }

var commands = map[string]func(*app) *cobra.Command{
	"dirty":           dirtyCommand,
	"mcp":             mcpCommand,
	"image pull":      imagePullCommand,
	"image import":    imageImportCommand,
	"snapshot export": snapshotExportCommand,
	"snapshot import": snapshotImportCommand,
	"snapshot push":   snapshotPushCommand,
	"snapshot pull":   snapshotPullCommand,
	"doctor":          doctorCommand,
	"selftest":        selftestCommand,
	"guest-files":     guestFilesCommand,
	"bench":           benchCommand,
}

// Command returns the command at path.
func (All) Command(a *cli.App, path string) *cobra.Command { return commands[path](&app{a}) }

// EnsureImage pulls a container image, unless the daemon has it.
func (All) EnsureImage(ctx context.Context, c *client.Client, reference string) error {
	return travel.EnsureImage(ctx, c, reference)
}

// PullLazily returns a tag that can be resumed while the rest of a pushed snapshot arrives.
func (All) PullLazily(ctx context.Context, a *cli.App, c *client.Client, reference string) (string, error) {
	t, err := travel.PullLazily(ctx, c, reference, travel.Arrival{})
	if err == nil {
		(&app{App: a}).showOmitted(t, takeRemedy)
	}
	return t.Tag, err
}
