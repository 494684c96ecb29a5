// Package spec says what a VM is, and what a child, a tag, a resume and an export inherit of that.
package spec

import (
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/egress"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
)

// A Spec is all the settings of a VM. Copies share its maps and slices, so those are never
// changed in place. Its JSON names are stored in records and tags.
//
// A new field is inherited everywhere but in an export, unless a method below clears it.
type Spec struct {
	// Name is the guest's hostname. Named says that a caller chose it.
	Name  string `json:"name,omitempty"`
	Named bool   `json:"named,omitempty"`
	// Owner names the object of an HTTP dialect that the VM belongs to, if any.
	Owner   string  `json:"workspace,omitempty"`
	Dialect Dialect `json:"dialect,omitzero"`

	Machine
	Boot
	Network
	Limits

	Folders Folders `json:"folders,omitempty"`

	Labels map[string]string `json:"labels,omitempty"`
	// Env holds the variables that each command gets. They may be secrets, so no response shows them.
	Env     []string `json:"env,omitempty"`
	Lineage Lineage  `json:"lineage,omitempty"`

	// TTL is the time that the VM has left when it starts to run.
	TTL      time.Duration `json:"ttl,omitempty"`
	IdleSecs float64       `json:"idle_secs,omitempty"`
}

// Dialect is what an HTTP dialect keeps with a VM that it has made. Children inherit it, and a resume does not.
type Dialect struct {
	Notes string `json:"notes,omitempty"`
	// AtDeadline is [Suspend] or [Stop], for a VM that is not to be removed when its time to live runs out.
	AtDeadline string `json:"at_deadline,omitempty"`
}

// The values of [Dialect.AtDeadline].
const (
	Suspend = "suspend"
	Stop    = "stop"
)

// Boot is what each boot of a VM's disk repeats.
type Boot struct {
	// Kernel is the key of a caller's kernel, or empty for the default one.
	Kernel string `json:"kernel,omitempty"`
	// Command takes the place of the image's.
	Command      []string `json:"command,omitempty"`
	NoEntrypoint bool     `json:"no_entrypoint,omitempty"`
	// NoRepair has a damaged file system mounted as it is.
	NoRepair bool `json:"no_repair,omitempty"`
}

// A Lineage holds the keys of the tagged snapshots that a state has come through, oldest first.
// Every tag has the whole of it, so that removing a tag cuts no other off from its ancestors.
type Lineage []string

// Last returns the latest key, or "".
func (l Lineage) Last() string {
	if len(l) == 0 {
		return ""
	}
	return l[len(l)-1]
}

// ForChild returns what a branch's children inherit. Each publishes on host ports of its own, and none may write the folders.
func (s Spec) ForChild() Spec {
	s.Name, s.Named, s.Owner, s.TTL, s.IdleSecs = "", false, "", 0, 0
	s.Ports, s.Folders = withAnyHostPorts(s.Ports), s.Folders.readOnly()
	return s
}

// ForTag returns what a tag keeps. Only a suspension keeps the rest.
func (s Spec) ForTag() Spec {
	s.Owner, s.TTL, s.IdleSecs, s.Limits = "", 0, 0, Limits{}
	return s
}

// ForResume returns what a new VM inherits from a tag.
func (s Spec) ForResume() Spec { return s.ForTag().ForChild() }

// ForExport returns what leaves the machine with a snapshot: restrictions do, and permissions do not.
func (s Spec) ForExport(withEnv bool) api.Traits {
	t := api.Traits{Image: s.Image, Labels: s.Labels, Net: s.Egress.Net, Deny: s.Egress.Deny}
	if withEnv {
		t.Env = s.Env
		return t
	}
	for _, pair := range s.Env {
		key, _, _ := strings.Cut(pair, "=")
		t.OmittedEnv = append(t.OmittedEnv, key)
	}
	return t
}

// FromExport is the reverse of [Spec.ForExport], with the checks that a request would get.
func FromExport(t api.Traits) (Spec, error) {
	if !IsImageLabel(t.Image) {
		return Spec{}, errs.Invalid("the name of the snapshot's image must be text of at most %d bytes", maxImageLabel)
	}
	rules, err := egress.Merge(api.Egress{}, api.Egress{Net: t.Net, Deny: t.Deny})
	if err != nil {
		return Spec{}, errs.Invalid("the snapshot's network rules cannot be used: %v", err)
	}
	return Spec{Machine: Machine{Image: t.Image}, Network: Network{Egress: rules}}.Apply(Overrides{Labels: t.Labels, Env: t.Env})
}
