package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

var errDeadlineMoved = errors.New("the deadline has moved meanwhile")

// keepDeadline follows the deadline as it changes.
func (v *vm) keepDeadline(ctx context.Context) {
	for {
		changed := v.newDeadline.Next()
		var expired <-chan time.Time
		at := v.Read().Expires
		if !at.IsZero() {
			expired = time.After(time.Until(at))
		}
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-expired:
			if !v.Read().Expires.Equal(at) {
				continue
			}
			if err := v.expire(ctx); err != nil {
				if !errors.Is(err, errs.ErrShuttingDown) && !errors.Is(err, errs.ErrNotFound) {
					v.s.cfg.Log.Error("could not end a VM at its deadline", "vm", v.name(), "error", err)
				}
				syncutil.Sleep(ctx, suspendRetry)
			}
		}
	}
}

func (v *vm) expire(ctx context.Context) (err error) {
	rec := v.Read()
	if rec.Dialect.AtDeadline == "" {
		return v.remove(v.s.tasks, api.EndExpired, errs.NotFound("VM %s was removed, as its time to live ran out", rec.Name))
	}
	ctx, leave, err := v.s.cfg.Drain.Enter(ctx)
	if err != nil {
		return err
	}
	defer leave(&err)
	if r := v.run.Load(); r != nil && rec.Dialect.AtDeadline == spec.Suspend {
		if _, err = r.autoSuspend(ctx, record.ReasonExpired, nil); r.life.Err() != nil || errors.Is(err, errDeadlineMoved) {
			return nil
		}
		return err
	}
	if _, err := v.s.Stop(ctx, v.id, api.StopRequest{}, nil); err != nil {
		return err
	}
	v.Change(func(r *record.Record) {
		if r.Expires.Equal(rec.Expires) {
			r.Expires = time.Time{}
		}
	})
	return v.Sync()
}
