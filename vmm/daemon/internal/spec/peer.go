package spec

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
)

const maxPeerLineage = 10000

// FromPeer returns the settings of a VM that another daemon sends, with the checks that a request would get.
// It takes no field that it does not name. given must have a secret for each of the VM's.
func FromPeer(sent Spec, given []api.Secret) (Spec, error) {
	for _, g := range sent.Secrets {
		if !slices.ContainsFunc(given, func(s api.Secret) bool { return s.Name == g.Name }) {
			return Spec{}, errs.Conflict("the VM has the secret %.128q, whose value does not leave its daemon; give it again with --secret, or take it away with `ramify update`", g.Name)
		}
	}
	_, err := NewMachine(api.CreateRequest{MemoryBytes: &sent.MemoryBytes, CPUs: &sent.CPUs, CPU: sent.CPU})
	if err := cmp.Or(err, CheckName("name", sent.Name)); err != nil {
		return Spec{}, err
	}
	if !IsImageLabel(sent.Image) || sent.DiskBytes > maxDisk || slices.ContainsFunc(sent.Lineage, func(key string) bool { return !IsImageLabel(key) }) {
		return Spec{}, errs.Invalid("the VM's image, disk or lineage is malformed")
	}
	network := api.Network{Egress: sent.Egress, Secrets: given}
	for _, port := range sent.Ports {
		network.Publish = append(network.Publish, fmt.Sprint(port.Host, ":", port.Guest))
	}
	s := Spec{
		Name: sent.Name, Named: sent.Named, Machine: sent.Machine, Lineage: sent.Lineage[max(len(sent.Lineage)-maxPeerLineage, 0):],
		Boot: Boot{Command: sent.Command, NoEntrypoint: sent.NoEntrypoint, NoRepair: sent.NoRepair},
	}
	return s.Apply(Overrides{Labels: sent.Labels, Env: sent.Env, IdleSecs: sent.IdleSecs, Limits: sent.Limits, Network: network})
}
