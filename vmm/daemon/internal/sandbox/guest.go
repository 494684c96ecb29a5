package sandbox

import (
	"context"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/network"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
)

// A Guest is a VM as it runs, for the length of one call.
type Guest struct {
	Record   record.Record
	Instance *launcher.Instance
	Endpoint *network.Endpoint
	// Life ends with the guest, and its cause says why.
	Life context.Context
}

// Access says what a call does with a guest.
type Access int

// The kinds of access.
const (
	// Observe lets the VM fall idle meanwhile.
	Observe Access = iota
	// Follow needs a running VM, which is not idle meanwhile.
	Follow
	// Use is [Follow] that first wakes a VM which was suspended for being idle.
	Use
	// ReadFiles and WriteFiles are [Use], but for a stopped VM they boot a guest on its disk.
	ReadFiles
	WriteFiles
)

// WithGuest calls do with a context that ends when the guest does. It does not wait for a running VM's operations.
func (s *Service) WithGuest(ctx context.Context, ref string, access Access, do func(context.Context, Guest) error) error {
	v, err := s.find(ref)
	if err != nil {
		return err
	}
	if access != Observe {
		defer v.markInUse()()
	}
	if access >= Use {
		if err := v.wake(ctx); err != nil {
			return err
		}
	}
	inRun := func(ctx context.Context, r *run) error {
		return do(ctx, Guest{Record: r.Read(), Instance: r.instance, Endpoint: r.endpoint, Life: r.life})
	}
	switch r, err := v.current(ctx); {
	case err != nil:
		return err
	case access == Observe:
		return v.inRun(ctx, r, inRun)
	case r == nil && access >= ReadFiles:
		if done, err := v.withStoppedGuest(ctx, access == WriteFiles, do); done || err != nil {
			return err
		}
	}
	return v.use(ctx, inRun)
}

// withStoppedGuest reports false if the VM is not stopped by the time that its turn comes.
func (v *vm) withStoppedGuest(ctx context.Context, keep bool, do func(context.Context, Guest) error) (done bool, err error) {
	ctx, leave, err := v.s.cfg.Drain.Enter(ctx)
	if err != nil {
		return false, err
	}
	defer leave(&err)
	err = v.operate(ctx, func(ctx context.Context, _ *run) error {
		if done = v.Read().Stopped(); !done {
			return nil
		}
		return v.useStoppedDisk(ctx, keep, do)
	})
	return done, err
}
