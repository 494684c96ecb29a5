package cli

import (
	"context"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

func renameCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:     "rename VM NAME",
		Short:   "Give a VM another name",
		Long:    "Give a VM a name that no other has. A running guest takes it as its hostname.",
		Example: "  ramify rename 4f1c web",
		Args:    Arity(2, 2),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			vm, err := c.Rename(ctx, args[0], args[1])
			if err != nil {
				return err
			}
			return a.Show(vm, func(io.Writer) {})
		}),
	}
}

func updateCommand(a *App) *cobra.Command {
	var req api.UpdateRequest
	cmd := &cobra.Command{
		Use:   "update VM",
		Short: "Change a VM's ports, egress rules, secrets, labels, rate limit or time to live",
		Long: `Change a VM's ports, egress rules, secrets, labels, rate limit or time to live: all that
is asked for, or nothing. --rate-limit replaces the whole of the VM's limit.

The other flags add to what the VM has. -p takes the place of what leads to the
same port of the guest, and --net drops the earlier allow rules. Open connections that
the new rules forbid are reset.`,
		Example: `  ramify update web -p 8080:80 --unpublish 443
  ramify update a --net none --allow api.example.com:443
  ramify update a -l stage=done --ttl 0`,
		Args: Arity(1, 1),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if reflect.ValueOf(req).IsZero() {
				return UsageError(cmd, errors.New("no flag says what to change"))
			}
			return nil
		},
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			if err := a.readSecrets(ctx, &req.Network); err != nil {
				return err
			}
			vm, err := c.Update(ctx, args[0], req)
			if err != nil {
				return err
			}
			return a.Show(vm, func(io.Writer) { a.Notices.Printf("%s is updated%s", vm.Name, publishedAs(vm)) })
		}),
	}
	addNetworkFlags(cmd, &req.Network)
	addRateLimitFlag(cmd, &req.RateLimit)
	f := cmd.Flags()
	f.Lookup("net").Usage = "what the guest reaches without a rule: public (the internet) or none"
	f.VarP(labelFlag(&req.Labels), "label", "l", "give the VM a label; may be repeated")
	f.Var(optional(&req.TTLSecs, "TIME", parseTTL), "ttl", "remove the VM this long from now; 0 is never")
	f.Var(FuncFlag(&req.RemoveLabels, "KEY", func(text string) ([]string, error) {
		key, _, _ := strings.Cut(text, "=")
		return append(req.RemoveLabels, key), nil
	}), "remove-label", "remove this label")
	f.Var(FuncFlag(&req.Unpublish, "GUEST", func(text string) ([]uint16, error) {
		port, err := parseGuestPort(text[strings.LastIndex(text, ":")+1:]) // which also takes what -p was given
		return append(req.Unpublish, port), err
	}), "unpublish", "stop publishing this port of the guest")
	f.Var(textsFlag(&req.RemoveAllow, "RULE"), "remove-allow", "remove this allow rule")
	f.Var(textsFlag(&req.RemoveDeny, "RULE"), "remove-deny", "remove this deny rule")
	f.Var(FuncFlag(&req.RemoveSecrets, "NAME", func(text string) ([]string, error) {
		name, _, _ := strings.Cut(text, "@") // which also takes what --secret was given
		return append(req.RemoveSecrets, name), nil
	}), "remove-secret", "take this secret from the VM")
	return cmd
}

func parseTTL(text string) (seconds float64, _ error) {
	if slices.Contains([]string{"0", "0s", "none", "never", "off"}, strings.ToLower(strings.TrimSpace(text))) {
		return 0, nil
	}
	return parseSeconds(text)
}
