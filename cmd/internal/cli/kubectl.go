package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ramify-vmm/ramify/cmd/internal/interrupt"
	"github.com/ramify-vmm/ramify/guest/program"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

// A plugin runs ramify's own commands on a Sandbox of Kubernetes. It leaves the cluster to kubectl, which has the user's login.
type plugin struct {
	app   *App
	flags *pflag.FlagSet // kubectl's own
}

// MainKubectl is [Main] for kubectl-ramify.
func MainKubectl() {
	p := plugin{New(nil, os.Stdin, os.Stdout, os.Stderr), pflag.NewFlagSet("kubectl", pflag.ContinueOnError)}
	os.Exit(p.app.Run(interrupt.Context(), p.root(), os.Args[1:]))
}

func (p plugin) root() *cobra.Command {
	root := &cobra.Command{
		Use: "kubectl-ramify", Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl ramify"},
		Long:    "Work in a Sandbox, whose name stands where the commands say VM.",
		Version: program.Version(), SilenceUsage: true, SilenceErrors: true, CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	p.flags.StringP("namespace", "n", "", "the Sandbox's namespace")
	p.flags.String("context", "", "the context of the kubeconfig file")
	p.flags.String("kubeconfig", "", "the kubeconfig file")
	p.flags.String("as", "", "the user to impersonate")
	root.PersistentFlags().AddFlagSet(p.flags)
	root.SetFlagErrorFunc(flagError)
	root.SetOut(p.app.Stdout)
	root.SetErr(p.app.Notices.w)
	for example, cmd := range map[string]*cobra.Command{"exec -it web": execCommand(p.app), "cp src web:/app": cpCommand(p.app), "logs -f web": logsCommand(p.app)} {
		if other := cmd.Flags().ShorthandLookup("n"); other != nil {
			withoutShorthand(cmd, other)
		}
		cmd.Example, cmd.PersistentPreRunE = "  kubectl ramify "+example, p.connect
		root.AddCommand(cmd)
	}
	return root
}

// withoutShorthand leaves -n to the namespace.
func withoutShorthand(cmd *cobra.Command, flag *pflag.Flag) {
	all := cmd.Flags()
	flag.Shorthand = ""
	cmd.ResetFlags()
	cmd.Flags().AddFlagSet(all)
}

// connect gets a grant for the Sandbox that args name, and puts its VM in that name's place.
func (p plugin) connect(cmd *cobra.Command, args []string) error {
	var name string
	var places []*string
	for i, arg := range args {
		if vm := parseLocation(arg).VM; cmd.Name() == "cp" && vm != "" {
			if name != "" && name != vm {
				return errors.New("a copy can name only one Sandbox; go by way of this machine")
			}
			name, places = vm, append(places, &args[i])
		} else if cmd.Name() != "cp" && i == 0 && cmd.ArgsLenAtDash() != 0 {
			name, places = arg, append(places, &args[i])
		}
	}
	if name == "" {
		return UsageError(cmd, errors.New("the Sandbox is missing"))
	}
	if cmd.Name() == "exec" { // whose flags may follow the name
		after := pflag.NewFlagSet("", pflag.ContinueOnError)
		after.SetInterspersed(false)
		after.AddFlagSet(cmd.Flags())
		// The command sets its own flags later, and some add a value each time.
		if err := after.ParseAll(args[1:], func(f *pflag.Flag, value string) error {
			if p.flags.Lookup(f.Name) == nil {
				return nil
			}
			return p.flags.Set(f.Name, value)
		}); err != nil {
			return flagError(cmd, err)
		}
	}
	vm, err := p.grant(cmd.Context(), name)
	for _, place := range places {
		*place = vm + strings.TrimPrefix(*place, name)
	}
	return err
}

// grant sends the cluster only the digest of its token.
func (p plugin) grant(ctx context.Context, sandbox string) (vm string, _ error) {
	token := rand.Text()
	request, _ := json.Marshal(map[string]any{ // plain data always encodes
		"apiVersion": api.KubernetesGroup + "/v1alpha1", "kind": "Grant", "metadata": map[string]string{"generateName": "kubectl-"},
		"spec": map[string]string{"sandbox": sandbox, "tokenSHA256": fmt.Sprintf("%x", sha256.Sum256([]byte(token)))},
	})
	name, err := p.kubectl(ctx, request, "create", "--filename=-", "--validate=false", "--output=name")
	if err != nil {
		return "", err
	}
	text, err := p.kubectl(ctx, nil, "wait", string(name), "--for=jsonpath={.status.decided}=true", "--timeout=30s", "--output=jsonpath={.status}")
	var status struct{ URL, CA, VM, Refusal string }
	if err != nil {
		return "", fmt.Errorf("the Sandbox's node has not responded: %w", err)
	} else if err := json.Unmarshal(text, &status); err != nil {
		return "", fmt.Errorf("read the grant: %w", err)
	} else if status.Refusal != "" {
		return "", errors.New(status.Refusal)
	}
	p.app.target = &client.Target{URL: status.URL, Token: token, CA: []byte(status.CA)}
	return status.VM, nil
}

func (p plugin) kubectl(ctx context.Context, input []byte, args ...string) ([]byte, error) {
	p.flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			args = append(args, "--"+f.Name+"="+f.Value.String())
		}
	})
	cmd := exec.CommandContext(ctx, "kubectl", args...)
	cmd.Stdin = bytes.NewReader(input)
	out, err := cmd.Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok && ctx.Err() == nil {
		err = errors.New(string(bytes.TrimSpace(failed.Stderr)))
	}
	return bytes.TrimSpace(out), cmp.Or(ctx.Err(), err)
}
