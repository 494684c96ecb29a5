package launcher

import (
	"context"
	"reflect"
	"slices"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/egress"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/secrets"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// installedTrust is what a guest was last given for its secrets. A rollback may take that away.
type installedTrust struct {
	mu        syncutil.Mutex
	epoch     context.Context // guarded by mu
	grants    []spec.Grant    // guarded by mu
	variables []string        // guarded by mu
}

// Env returns the variables of a command: the VM's, and over them its own.
func (i *Instance) Env(ctx context.Context, s spec.Spec, own []string) []string {
	return slices.Concat(s.Env, i.SecretsEnv(ctx, s), s.WithoutSecretVariables(own))
}

// SecretsEnv returns the variables that a command needs to use the VM's secrets, and first gives the guest the
// certificates for their hosts. So no template and no warm VM has those, and a branch does not wait for them.
func (i *Instance) SecretsEnv(ctx context.Context, s spec.Spec) []string {
	env, t := secrets.Variables(s.Secrets), &i.trust
	if len(s.Secrets) == 0 || s.Kind() != guestkind.Linux || t.mu.Lock(ctx) != nil {
		return env
	}
	defer t.mu.Unlock()
	if epoch := i.Epoch(); epoch != t.epoch || !reflect.DeepEqual(s.Secrets, t.grants) {
		var hosts []egress.Host
		for _, g := range s.Secrets {
			hosts = append(hosts, g.ParsedHosts()...)
		}
		ctx, cancel := i.l.WithGuestTimeout(ctx)
		defer cancel()
		var err error
		t.epoch, t.grants = epoch, s.Secrets
		// The command runs anyway, since it may be the one that frees the guest's disk.
		if t.variables, err = i.l.cfg.Authority.Install(ctx, i.Agent(), hosts, s.Env); err != nil {
			t.epoch = nil
			i.l.cfg.Log.Warn("could not give a guest the certificates for its secrets", "vm", s.Name, "error", err)
		}
	}
	return append(env, t.variables...)
}
