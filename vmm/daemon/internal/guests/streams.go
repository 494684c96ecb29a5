package guests

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/ramify-vmm/ramify/dirtylog/trace"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/launcher"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/sandbox"
)

// Console writes a VM's console to w, and with follow goes on until its guest ends.
func (s Service) Console(ctx context.Context, ref string, w io.Writer, follow bool) error {
	vm, err := s.VMs.Status(ref)
	if err != nil {
		return err
	}
	sent, ended := &launcher.ConsoleTail{W: w}, true
	err = s.VMs.WithGuest(ctx, vm.ID, sandbox.Follow, func(ctx context.Context, g sandbox.Guest) error {
		err := g.Instance.Console(ctx, sent, follow)
		if (err != nil || follow) && sent.Err == nil {
			awaitExit(ctx)
		}
		ended = g.Life.Err() != nil
		return err
	})
	if !ended || sent.Err != nil || ctx.Err() != nil {
		return err
	}
	vm, _ = s.VMs.Status(vm.ID) // one that was removed has no more
	_, err = w.Write(sent.Rest(vm.Console))
	return err
}

// Watch calls use with each record of a trace of a VM's writes, which ends in good
// order if the VM does. It is no work for the VM, which may fall idle meanwhile.
func (s Service) Watch(ctx context.Context, ref string, options trace.Options, use func(trace.Record) error) error {
	if err := options.Check(); err != nil {
		return errs.Invalid("%v", err)
	}
	var guest sandbox.Guest
	begun, ended := false, false
	err := s.VMs.WithGuest(ctx, ref, sandbox.Observe, func(ctx context.Context, g sandbox.Guest) error {
		guest = g
		return g.Instance.Watch(ctx, options, func(next trace.Record) error {
			if start, r := next.Start, g.Record; start != nil {
				start.VM, start.ID, start.Guest = r.Name, r.ID, cmp.Or(r.Workload, r.Image)
			}
			begun, ended = true, next.End != nil
			return use(next)
		})
	})
	switch {
	case ended:
		return nil
	case !begun || ctx.Err() != nil:
		return err
	}
	if awaitExit(guest.Life); guest.Life.Err() == nil {
		return fmt.Errorf("watch VM %s: %w", guest.Record.Name, err)
	}
	return use(trace.Ended(context.Cause(guest.Life).Error()))
}
