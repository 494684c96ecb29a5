package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// addNetworkFlags adds the flags of every command that makes VMs. The daemon judges their values.
func addNetworkFlags(cmd *cobra.Command, n *api.Network) {
	cmd.Flags().VarP(textsFlag(&n.Publish, "HOST:GUEST"), "publish", "p", "publish a TCP port on loopback, or on ADDRESS:HOST:GUEST; GUEST alone takes any free port")
	addEgressFlags(cmd, n, "public, or as inherited")
}

func addEgressFlags(cmd *cobra.Command, n *api.Network, defaultNet string) {
	f := cmd.Flags()
	f.Var(NameFlag(&n.Egress.Net, "NET"), "net", "what the guest reaches without a rule: public (the internet) or none (default "+defaultNet+")")
	f.Var(textsFlag(&n.Egress.Allow, "RULE"), "allow", "let the guest reach this destination, such as example.com:443, '*.example.com', 10.0.0.0/8 or host:5432")
	f.Var(textsFlag(&n.Egress.Deny, "RULE"), "deny", "block this destination, even if a rule allows it; :25 is a port at any address")
	addSecretFlag(cmd, n)
}

// textsFlag adds values each time that it is given, and splits them at commas.
func textsFlag(values *[]string, kind string) pflag.Value {
	return FuncFlag(values, kind, func(text string) ([]string, error) {
		return append(*values, strings.Split(text, ",")...), nil
	})
}

func portText(ports []api.Port) string {
	var texts []string
	for _, p := range ports {
		texts = append(texts, fmt.Sprintf("%s->%d", p.Host, p.Guest))
	}
	return strings.Join(texts, ",")
}

func publishedAs(vm api.Sandbox) string {
	if len(vm.Ports) == 0 {
		return ""
	}
	return ", with the ports " + portText(vm.Ports)
}
