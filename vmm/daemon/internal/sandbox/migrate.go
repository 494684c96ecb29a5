package sandbox

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/peer"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/workerclient"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
)

const (
	// The guest is paused after a round that sent no more than smallRound, or took no longer than shortRound.
	smallRound, shortRound = 256 << 10, 20 * time.Millisecond
	// maxThrottle halves the time for which a guest runs that many times.
	maxThrottle = 5
)

// Migrations are the VMs' moves and branches between daemons.
type Migrations struct{ Service *Service }

// A migration is one request on the source.
type migration struct {
	departing
	to     record.Departure
	out    *peer.Sender
	result api.Migration
}

// Send moves a running VM to another daemon, or starts children of it there. After
// an error the VM is where the error says, and by default runs on here.
func (m Migrations) Send(ctx context.Context, ref string, req api.MigrateRequest, progress events.Progress) (api.Migration, error) {
	s, start := m.Service, time.Now()
	return withVM(ctx, s, ref, func(request context.Context, v *vm) (api.Migration, error) {
		if err := v.wake(request); err != nil {
			return api.Migration{}, err
		}
		g := &migration{departing: departing{v}, to: record.Departure{URL: req.URL, Grant: req.Grant, CA: req.CA}}
		var paused time.Time
		var failure error // the VM's end cancels the operation, which must not hide this
		err := v.operate(request, func(ctx context.Context, r *run) error {
			if failure = v.inRun(ctx, r, func(ctx context.Context, r *run) error { return g.begin(ctx, r, req.Branch, progress) }); failure == nil && !req.Branch {
				paused, failure = g.depart(r)
			}
			return nil
		})
		if g.out != nil {
			defer g.out.Close()
		}
		if failure != nil || g.out == nil {
			return api.Migration{}, errors.Join(failure, err)
		}
		if !req.Branch {
			g.result.DowntimeMicros, g.result.UnreachableMicros = api.Micros(g.out.Running.Sub(paused)), api.Micros(g.out.Arrived.Sub(paused))
		}
		g.result.IDs, g.result.Rounds, g.result.TotalMicros = append([]string{}, g.out.IDs...), g.out.Rounds, api.Micros(time.Since(start))
		return g.result, nil
	})
}

func checkMovable(r record.Record) error {
	switch {
	case len(r.Folders) > 0:
		return errs.Conflict("VM %s has this host's folder %s mounted, which cannot follow it; a folder that is given with :copy can", r.Name, r.Folders[0].Dir)
	case r.Kernel != "":
		return errs.Conflict("VM %s was booted with a kernel of your own, which another daemon could not boot again; export a snapshot of it instead", r.Name)
	case r.Owner != "" || r.Dialect != (spec.Dialect{}):
		return errs.Conflict("VM %s belongs to a workspace or to another API of this daemon, which would lose it; resume a snapshot of it, and move that", r.Name)
	}
	return nil
}

// begin needs the operation lock, and does all that can be done while the guest runs. For a branch that is everything.
func (g *migration) begin(ctx context.Context, r *run, branch bool, progress events.Progress) (err error) {
	rec, cfg := r.Read(), g.s.cfg
	if err := checkMovable(rec); err != nil {
		return err
	}
	if err := cfg.Pulls.Await(ctx, g.pull(), progress); err != nil {
		return err
	}
	if g.out, err = cfg.Peers.Offer(ctx, g.to, peer.VM{ID: rec.ID, Spec: rec.Spec, Created: rec.Created, Volatile: rec.Volatile}, branch); err != nil {
		return err
	}
	g.out.Progress = progress
	if tag, err := cfg.Catalog.WithKey(rec.Lineage.Last(), rec.SnapshotTag); err == nil && len(rec.Lineage) > 0 && !g.out.HasBase() {
		if g.out.Ancestor, _, err = cfg.Catalog.Load(ctx, tag.Name); err == nil {
			defer cfg.Store.Release(g.out.Ancestor)
		}
	}
	if !branch {
		if err = g.copyLive(ctx, r); err != nil && g.result.ThrottledMicros > 0 && rec.Kind() == guestkind.Linux {
			ctx, cancel := cfg.Launcher.WithGuestTimeout(r.life)
			defer cancel()
			_ = r.instance.Agent().SetClock(ctx) // the guest may be why the move has failed
		}
		return err
	}
	r.instance.CheckpointDisk(ctx, rec.RateLimit)
	snap, stats, err := r.capture(ctx, workerclient.CaptureOptions{Mode: vmm.Live})
	if err != nil {
		return err
	}
	defer cfg.Store.Release(snap)
	g.result.DowntimeMicros, g.result.ThrottledMicros = api.Micros(stats.Pause), api.Micros(stats.Throttled)
	return g.out.SendLast(ctx, snap, peer.Latest{Leases: r.Read().Leases}, false)
}

// copyLive sends snapshots until little is left for the pause. It slows a guest that writes as fast as they are sent.
func (g *migration) copyLive(ctx context.Context, r *run) error {
	for throttle := 0; g.out.MayGoOn(); {
		start := time.Now()
		snap, stats, err := r.capture(ctx, workerclient.CaptureOptions{Mode: vmm.Live})
		if err != nil {
			return err
		}
		stalled, err := r.instance.Throttled(ctx, throttle, func() error { return g.out.Send(ctx, snap) })
		g.s.cfg.Store.Release(snap)
		if g.result.ThrottledMicros += api.Micros(stats.Throttled + stalled); err != nil {
			return err
		}
		n := len(g.out.Rounds)
		sent := g.out.Rounds[n-1]
		shrinks := n == 1 || sent < g.out.Rounds[n-2]*3/4
		if sent <= smallRound || time.Since(start) <= shortRound || !shrinks && throttle == maxThrottle {
			break
		} else if !shrinks {
			throttle++
		}
	}
	return nil
}

// depart needs the operation lock. Half a move is worse than either end, so the caller cannot cancel it.
func (g *migration) depart(r *run) (paused time.Time, err error) {
	ctx := g.s.tasks
	g.Change(func(rec *record.Record) { rec.Departure = &g.to })
	if err := g.Sync(); err != nil {
		return paused, errors.Join(err, g.stay())
	}
	paused = time.Now()
	snap, _, err := r.capture(ctx, workerclient.CaptureOptions{Mode: vmm.Live, StayPaused: true})
	if err != nil {
		return paused, errors.Join(err, g.stay())
	}
	defer g.s.cfg.Store.Release(snap)
	rec := g.Read()
	if err = g.out.SendLast(ctx, snap, peer.Latest{Leases: rec.Leases, TTL: rec.TimeLeft()}, true); err == nil {
		if err = g.giveUp(g.to); err == nil {
			g.out.Confirm()
		}
		return paused, err
	}
	switch arrived, settleErr := g.settle(ctx); {
	case arrived:
		return paused, errors.Join(fmt.Errorf("VM %s has moved to %s, though its last step failed: %w", rec.Name, g.to.URL, err), settleErr)
	case g.Read().Departure == nil:
		return paused, fmt.Errorf("VM %s stays here: %w", rec.Name, err)
	}
	g.s.goWhile(g.exists, g.awaitOutcome)
	return paused, fmt.Errorf("%w\n%w", err, g.Read().Held())
}
