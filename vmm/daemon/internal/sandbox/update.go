package sandbox

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

// Update changes a VM's labels, ports, egress rules, secrets or deadline: all that is asked for, or nothing.
func (s *Service) Update(ctx context.Context, ref string, req api.UpdateRequest) (api.Sandbox, error) {
	return s.UpdateFrom(ctx, ref, func(old record.Record) (api.UpdateRequest, spec.Dialect, error) { return req, old.Dialect, nil })
}

// UpdateFrom is [Service.Update] for a dialect whose request depends on the VM as it is when its turn comes.
func (s *Service) UpdateFrom(ctx context.Context, ref string, decide func(record.Record) (api.UpdateRequest, spec.Dialect, error)) (api.Sandbox, error) {
	return withVM(ctx, s, ref, func(ctx context.Context, v *vm) (api.Sandbox, error) {
		err := v.operate(ctx, func(ctx context.Context, r *run) error {
			req, dialect, err := decide(v.Read())
			if err != nil {
				return err
			}
			return v.update(ctx, r, req, dialect)
		})
		return v.Read().Describe(), err
	})
}

// update needs the operation lock. r is nil if the VM is not running.
func (v *vm) update(ctx context.Context, r *run, req api.UpdateRequest, dialect spec.Dialect) error {
	old := v.Read()
	want, err := old.Update(req)
	if err != nil {
		return err
	}
	ports, replaceRateLimit := v.idlePorts.Load(), func(_, _ *api.RateLimit) error { return nil }
	if r != nil {
		ports, replaceRateLimit = r.ports, r.instance.ReplaceRateLimit
	}
	if err := replaceRateLimit(old.RateLimit, want.RateLimit); err != nil {
		return err
	}
	if ports != nil && !slices.Equal(want.Ports, old.Ports) {
		if want.Ports, err = ports.Publish(ctx, want.Ports, len(want.Ports)); err != nil {
			return errs.Conflict("%v", errors.Join(err, replaceRateLimit(want.RateLimit, old.RateLimit)))
		}
	}
	v.Change(func(rec *record.Record) {
		rec.Labels, rec.Ports, rec.Egress, rec.Secrets, rec.Env, rec.TTL, rec.Limits = want.Labels, want.Ports, want.Egress, want.Secrets, want.Env, want.TTL, want.Limits
		if rec.Dialect = dialect; req.TTLSecs != nil && rec.State != api.StateSuspended {
			rec.SetTTL(want.TTL)
		}
	})
	if v.newDeadline.Notify(); r != nil && (!reflect.DeepEqual(want.Egress, old.Egress) || !reflect.DeepEqual(want.Secrets, old.Secrets)) {
		r.endpoint.ReloadRules()
	}
	defer v.announceChange(ctx)
	if err := v.Sync(); err != nil {
		return fmt.Errorf("the change holds only until the daemon ends: %w", err)
	}
	return nil
}

// Rename gives a VM a name that is free. A running guest takes it as its hostname.
func (s *Service) Rename(ctx context.Context, ref, name string) (api.Sandbox, error) {
	if err := spec.CheckName("name", name); err != nil {
		return api.Sandbox{}, err
	}
	return withVM(ctx, s, ref, func(ctx context.Context, v *vm) (api.Sandbox, error) {
		err := v.operate(ctx, func(ctx context.Context, r *run) error {
			if name == v.name() {
				return nil
			}
			if err := s.vms.Rename(v, name); err != nil {
				return err
			}
			if v.announceChange(ctx); r == nil {
				return nil
			}
			r.endpoint.Rename(name)
			if err := while(ctx, r.life, func(ctx context.Context) error { return r.instance.Handshake(ctx, name) }); err != nil {
				return fmt.Errorf("the VM is now %s, but its guest has not taken that hostname: %w", name, err)
			}
			return nil
		})
		return v.Read().Describe(), err
	})
}

// announceChange stores a VM's new name or settings, and tells the history and the subscribers.
func (v *vm) announceChange(ctx context.Context) {
	v.SyncOrLog()
	rec := v.Read()
	v.s.cfg.History.Put(rec.HistoryEntry())
	v.publish(ctx, events.Event{Kind: events.SandboxUpdated, ID: v.id, Name: rec.Name})
}

func (v *vm) takeNameBack(name string) {
	if v.s.vms.GiveBack(v, name) {
		v.announceChange(v.s.tasks)
	}
}
