package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
)

// targetFlags name the daemon that a VM or its children go to.
type targetFlags struct{ url, tokenFile, authority string }

func (f *targetFlags) add(cmd *cobra.Command, help string) {
	cmd.Flags().Var(NameFlag(&f.url, "URL"), "to", help)
	cmd.Flags().Var(NameFlag(&f.tokenFile, "FILE"), "to-token-file", "the file with that daemon's token (default the source's token)")
	cmd.Flags().Var(NameFlag(&f.authority, "FILE"), "to-tls-ca", "trust only the certificates in this PEM file for that daemon (default those of --tls-ca)")
}

// send moves or branches a VM, and shows what runs on the target.
func (f *targetFlags) send(ctx context.Context, a *App, c *client.Client, vm string, req api.ArrivalRequest) error {
	to, err := a.remote(f.url, f.tokenFile, f.authority)
	if err == nil && to.Token == "" && a.RemoteURL() == "" {
		var source settings.Config
		if source, err = a.Config(); err == nil && source.TokenFile != "" {
			to.Token, err = api.ReadToken(source.TokenFile)
		}
	}
	if err != nil {
		return err
	}
	m, err := c.Migrate(ctx, vm, to, req)
	if err != nil {
		return err
	}
	return a.Show(m, func(w io.Writer) {
		text := fmt.Sprintf("%s paused for %s, %s sent, %s in all", vm, Micros(m.DowntimeMicros), size.Format(m.SentBytes()), Micros(m.TotalMicros))
		if m.ThrottledMicros > 0 {
			text += ", slowed for " + Micros(m.ThrottledMicros)
		}
		a.Notices.Printf("%s", text)
		for _, id := range m.IDs {
			fmt.Fprintln(w, id)
		}
	})
}

func migrateCommand(a *App) *cobra.Command {
	var (
		to      targetFlags
		network api.Network
		keep    bool
	)
	cmd := &cobra.Command{
		Use:   "migrate VM --to URL",
		Short: "Move a running VM to another daemon",
		Long: `Move a running VM to another daemon, and print its id once it has responded there.
It keeps its id, name, memory, disk, jobs, variables, rules and ports. Its open
connections break. The data goes from daemon to daemon, so both you and the source
must reach the target at its URL.

If a failure leaves the outcome unknown, the VM holds still until the target responds.`,
		Example: `  ramify migrate a --to https://node2:8889 --to-token-file node2.token`,
		Args:    Arity(1, 1),
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if keep == (to.url != "") {
				return UsageError(cmd, errors.New("give --to with the URL of the other daemon, or else --keep"))
			}
			return nil
		},
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			if keep {
				vm, err := c.Keep(ctx, args[0])
				if err != nil {
					return err
				}
				return a.Show(vm, func(io.Writer) { a.Notices.Printf("%s stays here, and is %s", vm.Name, vm.State) })
			}
			if err := a.readSecrets(ctx, &network); err != nil {
				return err
			}
			return to.send(ctx, a, c, args[0], api.ArrivalRequest{Secrets: network.Secrets})
		}),
	}
	to.add(cmd, "the https:// address of the other daemon")
	addSecretFlag(cmd, &network)
	cmd.Flags().BoolVar(&keep, "keep", false, "let a VM that holds still go on here, since you know that the target does not have it")
	return cmd
}
