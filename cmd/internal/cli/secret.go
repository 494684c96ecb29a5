package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

// addSecretFlag leaves each text whole in a secret's name for [App.readSecrets], since the error of a flag would show one that holds a value.
func addSecretFlag(cmd *cobra.Command, n *api.Network) {
	cmd.Flags().Var(FuncFlag(&n.Secrets, "NAME@HOST", func(text string) ([]api.Secret, error) { return append(n.Secrets, api.Secret{Name: text}), nil }), "secret",
		"let the VM send your variable NAME to HOST in HTTPS headers, without seeing it; NAME@HOST=FILE reads a file")
}

// readSecrets parses the texts of --secret, and reads their values. Like [App.prependEnvFiles], it must come after [App.ensureImage].
func (a *App) readSecrets(ctx context.Context, n *api.Network) error {
	given, files := n.Secrets, map[string]string{}
	n.Secrets = nil
	for _, flag := range given {
		grant, file, hasFile := strings.Cut(flag.Name, "=")
		name, hosts, _ := strings.Cut(grant, "@")
		if name = strings.TrimSpace(name); name == "" || hosts == "" || hasFile && file == "" {
			return errors.New("--secret takes NAME@HOST, such as API_KEY@api.example.com, with the value in your variable NAME, or NAME@HOST=FILE; " +
				"it takes no value itself, since other users can read a command line")
		}
		i := slices.IndexFunc(n.Secrets, func(s api.Secret) bool { return s.Name == name })
		if i < 0 {
			i, n.Secrets = len(n.Secrets), append(n.Secrets, api.Secret{Name: name})
		}
		n.Secrets[i].Hosts = append(n.Secrets[i].Hosts, strings.Split(hosts, ",")...)
		if earlier := files[name]; hasFile && earlier != "" && earlier != file {
			return fmt.Errorf("--secret %s is given two files, and can have one value", name)
		} else if hasFile {
			files[name] = file
		}
	}
	reader := newSecretReader(a)
	for i, s := range n.Secrets {
		value, err := reader.value(ctx, s.Name, files[s.Name])
		if err != nil {
			return fmt.Errorf("--secret %s: %w", s.Name, err)
		}
		n.Secrets[i].Value = value
	}
	return nil
}

// A secretReader keeps the text of each file, since several secrets may come from one pipe.
type secretReader struct {
	app   *App
	texts map[string]string
}

func newSecretReader(a *App) secretReader { return secretReader{a, map[string]string{}} }

// value reads a file, or standard input for "-", or else the variable.
func (r secretReader) value(ctx context.Context, variable, file string) (_ string, err error) {
	if file == "" {
		value, set := os.LookupEnv(variable)
		if !set {
			return "", errors.New("you have no such variable; export it, or name a file that has the value, such as .env")
		}
		return strings.TrimSpace(value), nil
	}
	if _, read := r.texts[file]; !read {
		if r.texts[file], err = r.read(ctx, file); err != nil {
			return "", fmt.Errorf("read the file with its value: %w", cmp.Or(errors.Unwrap(err), err)) // the path may be the value itself
		}
	}
	return valueIn(strings.TrimSpace(r.texts[file]), variable)
}

func (r secretReader) read(ctx context.Context, file string) (string, error) {
	if file == "-" {
		return readText(r.app.Input(ctx))
	}
	// A shell leaves a tilde in the middle of a word as it is.
	if rest, inHome := strings.CutPrefix(file, "~/"); inHome {
		file = filepath.Join(os.Getenv("HOME"), rest)
	}
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	return readText(f)
}

// valueIn takes the text of a file that holds a value alone, or KEY=VALUE lines.
func valueIn(text, variable string) (string, error) {
	// Base64 has no equals sign but at its end.
	if !strings.Contains(text, "\n") && !regexp.MustCompile(`^(export\s+)?(`+regexp.QuoteMeta(variable)+`|[A-Z][A-Z\d]*_\w+)\s*=\s*[^=]`).MatchString(text) {
		return text, nil
	}
	pairs, err := newEnvSyntax().parse(text)
	if err != nil {
		return "", fmt.Errorf("the file must hold the value on one line, or KEY=VALUE lines: %w", err)
	}
	for _, pair := range slices.Backward(pairs) {
		if value, found := strings.CutPrefix(pair, variable+"="); found {
			return value, nil
		}
	}
	return "", fmt.Errorf("the file holds neither the value alone on one line, nor a line %s=VALUE", variable)
}

func secretText(secrets []api.Secret) string {
	var texts []string
	for _, s := range secrets {
		texts = append(texts, s.Name+"@"+strings.Join(s.Hosts, ","))
	}
	return strings.Join(texts, " ")
}

func secretCommand(a *App) *cobra.Command {
	return Family(&cobra.Command{
		Use:     "secret",
		Aliases: []string{"secrets"},
		Short:   "List, replace and remove the secrets that --secret gave to VMs",
		Example: `  ramify boot python --secret API_KEY@api.example.com
  ramify secret set API_KEY new-key.txt`,
	}, secretLsCommand(a), secretSetCommand(a), secretRmCommand(a))
}

func secretLsCommand(a *App) *cobra.Command {
	return a.addQuietFlag(&cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the secrets",
		Long:    "List the secrets, with the numbers of VMs and snapshots that have each. No value is shown.",
		Example: "  ramify secret ls",
		Args:    Arity(0, 0),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, _ []string) error {
			secrets, err := c.Secrets(ctx)
			if err != nil {
				return err
			}
			return showList(a, secrets, func(s api.StoredSecret) string { return s.ID }, func(w io.Writer) {
				Row(w, "ID", "NAME", "HOSTS", "VMS", "SNAPSHOTS")
				for _, s := range secrets {
					Row(w, s.ID, s.Name, strings.Join(s.Hosts, ","), s.Sandboxes, s.Snapshots)
				}
			})
		}),
	}, "ids")
}

func secretSetCommand(a *App) *cobra.Command {
	return &cobra.Command{
		Use:   "set SECRET [FILE]",
		Short: "Replace a secret's value",
		Long: `Replace a secret's value for every VM and snapshot that has it, from the next request
on. SECRET is a name or an id. The value comes from FILE, from standard input if that
is -, or else from your variable of the secret's name.`,
		Example: `  ramify secret set API_KEY
  ramify secret set API_KEY - <new-key.txt`,
		Args: Arity(1, 2),
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			name, file := args[0], strings.Join(args[1:], "")
			if strings.ContainsAny(name, "=@") {
				return errors.New("give only the secret's name or id; its value comes from your variable or a file, and its hosts stay")
			}
			secrets, err := c.Secrets(ctx)
			if err != nil {
				return err
			}
			if i := slices.IndexFunc(secrets, func(s api.StoredSecret) bool { return s.ID == name }); i >= 0 {
				name = secrets[i].Name
			}
			value, err := newSecretReader(a).value(ctx, name, file)
			if err != nil {
				return fmt.Errorf("secret %s: %w", name, err)
			}
			if err := c.SetSecret(ctx, args[0], value); err != nil {
				return err
			}
			return a.Show(map[string]string{"name": name}, func(io.Writer) { a.Notices.Printf("%s has its new value", name) })
		}),
	}
}

func secretRmCommand(a *App) *cobra.Command {
	return a.addForceFlag(&cobra.Command{
		Use:   "rm SECRET...",
		Short: "Remove the values of secrets",
		Long: `Have the daemon forget the values of secrets. A request that needs one then fails,
until "ramify secret set" gives it a value again. A value is also forgotten when
the last VM or snapshot that has it is removed.`,
		Example: "  ramify secret rm API_KEY",
		RunE: a.WithDaemon(func(ctx context.Context, c *client.Client, args []string) error {
			return a.removeAll(ctx, args, c.RemoveSecret)
		}),
	})
}
