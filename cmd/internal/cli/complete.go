package cli

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/cmd/internal/printable"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
)

// completionTimeout is how long a shell may block on a daemon that does not respond.
const completionTimeout = 2 * time.Second

// addCompletions completes the arguments of cmd and all below it, after the
// placeholders in their usage lines.
func (a *App) addCompletions(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		a.addCompletions(sub)
	}
	for flag, kind := range map[string]string{"from": "TAG", "image": "IMAGE", "label": "LABEL"} {
		if cmd.Flags().Lookup(flag) != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag, // it fails only for a flag that has one
				func(cmd *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
					return a.completeKind(cmd, kind, typed, nil)
				})
		}
	}
	if !cmd.HasSubCommands() && cmd.ValidArgsFunction == nil && cmd.ValidArgs == nil {
		cmd.ValidArgsFunction = a.complete
	}
}

func (a *App) complete(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	kind, repeats := placeholder(cmd, len(args))
	if slices.Contains([]string{"FILE", "DIR", "SRC", "DST"}, kind) {
		return nil, cobra.ShellCompDirectiveDefault
	}
	if !repeats {
		args = nil
	}
	if pathOf(cmd) == "diff" && kind != "" {
		vms, directive := a.completeKind(cmd, "VM", typed, nil)
		tags, _ := a.completeKind(cmd, "TAG", typed, vms)
		return append(vms, tags...), directive
	}
	return a.completeKind(cmd, kind, typed, args)
}

// completeKind offers the names of one kind of thing that begin with typed, but for those that are given already.
func (a *App) completeKind(cmd *cobra.Command, kind, typed string, given []string) ([]cobra.Completion, cobra.ShellCompDirective) {
	names := slices.DeleteFunc(a.names(cmd.Context(), kind), func(name string) bool {
		// A shell takes each line for a name of its own.
		return !strings.HasPrefix(name, typed) || slices.Contains(given, name) || printable.Line(name) != name
	})
	if kind == "IMAGE" && cmd.Name() != "rm" {
		for _, name := range builtInImages {
			if strings.HasPrefix(name, typed) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}

// placeholder returns the word that stands for the i-th argument in cmd's usage line.
func placeholder(cmd *cobra.Command, i int) (kind string, repeats bool) {
	line, _, _ := strings.Cut(strings.NewReplacer("[flags]", "", "[", "", "]", "").Replace(cmd.Use), " -- ")
	for at, word := range strings.Fields(line)[1:] {
		if kind, repeats = strings.CutSuffix(word, "..."); at != i && !repeats {
			continue
		}
		if kind, _, _ = strings.Cut(kind, "|"); kind == "NAME" && cmd.Name() == "rm" {
			kind = strings.ToUpper(cmd.Parent().Name())
		}
		return kind, repeats
	}
	return "", false
}

// names asks the daemon if there is one. A completion has nowhere to show an error.
func (a *App) names(ctx context.Context, kind string) []string {
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	ask := func(c *client.Client) ([]string, error) {
		switch kind {
		case "VM":
			return namesOf(ctx, c.Sandboxes, func(vm api.Sandbox) string { return vm.Name })
		case "LABEL":
			return labelsInUse(ctx, c)
		case "TAG":
			return namesOf(ctx, c.Snapshots, func(s api.Snapshot) string { return s.Tag })
		case "IMAGE":
			return namesOf(ctx, c.Images, func(image api.Image) string { return image.Name })
		case "POOL":
			return namesOf(ctx, c.Pools, func(pool api.Pool) string { return pool.Name })
		case "SECRET":
			return namesOf(ctx, c.Secrets, func(secret api.StoredSecret) string { return secret.Name })
		}
		return nil, nil
	}
	names, _ := ifRunning(ctx, a, func(settings.Config) ([]string, error) {
		socket, err := client.DefaultSocket()
		if err != nil {
			return nil, err
		}
		c := client.New(socket)
		defer c.Close()
		return ask(c)
	}, ask)
	return names
}

func labelsInUse(ctx context.Context, c *client.Client) (pairs []string, _ error) {
	vms, err := c.Sandboxes(ctx)
	for _, vm := range vms {
		for key, value := range vm.Labels {
			pairs = append(pairs, key+"="+value)
		}
	}
	return pairs, err
}

func namesOf[T any](ctx context.Context, list func(context.Context) ([]T, error), name func(T) string) (names []string, err error) {
	things, err := list(ctx)
	for _, thing := range things {
		names = append(names, name(thing))
	}
	return names, err
}
