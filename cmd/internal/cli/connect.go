package cli

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/daemon/control"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
)

// tokenSetting serves both ends: the token that serve demands, and the one that
// a command gives.
const tokenSetting = "token-file"

// globalSettings are the daemon's settings that are flags of every command.
var globalSettings = []string{"config", "snapshot-root", tokenSetting}

// A settingFlag collects the texts given for one of the daemon's settings.
type settingFlag struct {
	settings.Setting
	given map[string][]string
}

func (s settingFlag) String() string { return "" }
func (s settingFlag) Type() string   { return cmp.Or(s.Kind, "bool") }

func (s settingFlag) Set(text string) error {
	if text == "" {
		return errors.New("it must not be empty")
	}
	s.given[s.Name] = append(s.given[s.Name], text)
	return nil
}

// bindSettings adds a flag for each of the global settings, or for each of the others.
func (a *App) bindSettings(flags *pflag.FlagSet, global bool) {
	for _, s := range settings.All() {
		if slices.Contains(globalSettings, s.Name) != global {
			continue
		}
		if f := flags.VarPF(settingFlag{s, a.settings}, s.Name, "", s.Help); s.Kind == "" {
			f.NoOptDefVal, f.DefValue = "true", "false"
		}
	}
}

func (a *App) addDaemonFlags(flags *pflag.FlagSet) {
	a.settings = map[string][]string{}
	a.bindSettings(flags, true)
	flags.Var(NameFlag(&a.url, "URL"), "url", "use the daemon at this http:// or https:// address, not the home's (RAMIFY_URL)")
	flags.Var(NameFlag(&a.authority, "FILE"), "tls-ca", "with --url, trust only the certificates in this PEM file (RAMIFY_TLS_CA)")
}

// Config is the settings of the home's daemon.
func (a *App) Config() (settings.Config, error) {
	cfg, err := settings.Load(a.settings)
	cfg.Notify = a.Notices.Say
	return cfg, err
}

// RemoteURL is empty if the home's daemon is meant.
func (a *App) RemoteURL() string { return cmp.Or(a.url, os.Getenv("RAMIFY_URL")) }

// token never comes from the settings file, whose token is the home's own and
// must not go to another daemon unasked.
func (a *App) token() (string, error) {
	if files := a.settings[tokenSetting]; len(files) > 0 {
		return api.ReadToken(files[len(files)-1])
	}
	token, file := os.Getenv("RAMIFY_TOKEN"), os.Getenv("RAMIFY_TOKEN_FILE")
	if token == "" && file != "" {
		return api.ReadToken(file)
	}
	return token, nil
}

// remote describes a daemon on TCP. For a file that is not named, the global flags and variables apply.
func (a *App) remote(url, tokenFile, caFile string) (t client.Target, err error) {
	if t.URL = url; tokenFile != "" {
		t.Token, err = api.ReadToken(tokenFile)
	} else {
		t.Token, err = a.token()
	}
	if caFile = cmp.Or(caFile, a.authority, os.Getenv("RAMIFY_TLS_CA")); err != nil || caFile == "" {
		return t, err
	}
	if t.CA, err = os.ReadFile(caFile); err != nil {
		return t, fmt.Errorf("read the certificates to trust: %w", err)
	}
	// An empty file would otherwise stand for the system's authorities.
	if _, err := api.ParseCA(t.CA); err != nil {
		return t, fmt.Errorf("%s: %w", caFile, err)
	}
	return t, nil
}

func (a *App) connect(ctx context.Context) (*client.Client, error) {
	if a.target != nil {
		return a.target.Client()
	}
	if url := a.RemoteURL(); url != "" {
		t, err := a.remote(url, "", "")
		if err != nil {
			return nil, err
		}
		return t.Client()
	}
	cfg, err := a.Config()
	if err != nil {
		return nil, err
	}
	return control.Connect(ctx, cfg)
}

// Connected calls use with a client of the daemon. The home's is started if need be.
func (a *App) Connected(ctx context.Context, use func(*client.Client) error) error {
	c, err := a.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	c.Progress = a.Notices.Progress
	err = use(c)
	if _, ok := errors.AsType[x509.UnknownAuthorityError](err); ok {
		return fmt.Errorf("%w; --tls-ca names the certificate to trust", err)
	}
	return err
}

// WithDaemon adapts a command that needs the daemon.
func (a *App) WithDaemon(do func(ctx context.Context, c *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		return a.Connected(cmd.Context(), func(c *client.Client) error { return do(cmd.Context(), c, args) })
	}
}

// ifRunning gets a result without starting a daemon: by remote if there is a
// URL, and else by local.
func ifRunning[T any](ctx context.Context, a *App, local func(settings.Config) (T, error), remote func(*client.Client) (T, error)) (result T, err error) {
	if a.RemoteURL() != "" {
		err = a.Connected(ctx, func(c *client.Client) (err error) {
			result, err = remote(c)
			return err
		})
		return result, err
	}
	cfg, err := a.Config()
	if err != nil {
		return result, err
	}
	return local(cfg)
}
