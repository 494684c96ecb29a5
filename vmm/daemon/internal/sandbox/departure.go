package sandbox

import (
	"context"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// These bound the wait before a target is asked again. No event says that it can be reached.
const firstSettleRetry, maxSettleRetry = 50 * time.Millisecond, 5 * time.Second

// departing is a VM that another daemon may have.
type departing struct{ *vm }

// settle needs the operation lock. It asks the target of the VM's departure, and acts on its word.
func (v departing) settle(ctx context.Context) (arrived bool, err error) {
	to := v.Read().Departure
	if to == nil {
		return false, nil
	}
	if arrived, err = v.s.cfg.Peers.Settle(ctx, *to, func() error { return v.giveUp(*to) }); arrived || err != nil {
		return arrived, err
	}
	return false, v.stay()
}

// awaitOutcome settles a departure as soon as its target responds.
func (v departing) awaitOutcome(ctx context.Context) {
	for wait := firstSettleRetry; v.Read().Departure != nil && ctx.Err() == nil; wait = min(2*wait, maxSettleRetry) {
		if err := v.exclusively(ctx, func(ctx context.Context, _ *run) error {
			_, err := v.settle(ctx)
			return err
		}); err != nil {
			v.s.cfg.Log.Debug("the outcome of a move is not yet known", "vm", v.name(), "error", err)
			syncutil.Sleep(ctx, wait)
		}
	}
}

func (v departing) giveUp(to record.Departure) error {
	return v.remove(v.s.tasks, api.EndMoved, errs.NotFound("VM %s has moved to %s", v.name(), to.URL))
}

// stay needs the operation lock, and is for a VM that no target has. A record that
// still says otherwise after a crash only makes the next daemon ask again.
func (v departing) stay() error {
	v.Change(func(r *record.Record) { r.Departure = nil })
	if r := v.run.Load(); r != nil {
		r.unpause()
	}
	return v.Sync()
}

// Keep ends the wait of a VM whose target cannot be asked, on the caller's word that it did not arrive.
func (m Migrations) Keep(ctx context.Context, ref string) (api.Sandbox, error) {
	return withVM(ctx, m.Service, ref, func(ctx context.Context, v *vm) (api.Sandbox, error) {
		err := v.exclusively(ctx, func(context.Context, *run) error { return departing{v}.stay() })
		return v.Read().Describe(), err
	})
}
