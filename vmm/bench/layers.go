package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
)

const (
	spread, atRandom = "evenly spread", "at random"
	storeGrowth      = "growth of the store / bytes written"

	// spreadFactor is how much more memory is in use than is written between two snapshots.
	spreadFactor = 32

	exportTime, importTime       = "export", "import"
	compressTime, decompressTime = "zstd -1 -T0", "zstd -d"
)

// Layers measures what a snapshot adds to the store, by where its guest wrote, and its export and import beside
// zstd. A zero setting is the host's default.
type Layers struct {
	// Written is how much the guest writes between two snapshots, and Exported the size of the one that is exported.
	Written, Exported int64
	Rounds            int
}

// Check implements [Suite].
func (l *Layers) Check() error {
	if min(l.Written, l.Exported) < 0 || l.Written%mib != 0 || l.Exported%mib != 0 {
		return errors.New("an amount to write must be whole MiB")
	}
	most := max(spreadFactor*l.Written, l.Exported)
	return cmp.Or(ifGiven("rounds", l.Rounds, maxRounds), Subject{}.checkMemory(memoryFor(most), most))
}

func (l *Layers) needsLinux() bool { return false }

func (l *Layers) describe() (name, about string) {
	return "layers", fmt.Sprintf("%d rounds of the workload guest, which writes %s of %s in use; exports of %s",
		l.Rounds, size.Format(l.Written), size.Format(spreadFactor*l.Written), size.Format(l.Exported))
}

func (l *Layers) prepare(_ context.Context, t *hostRun) error {
	fill(t, &l.Written, 16*mib, mib)
	fill(t, &l.Exported, gib, 16*mib)
	fill(t, &l.Rounds, 5, 2)
	return t.includeCLI("zstd")
}

func (l *Layers) measure(ctx context.Context, s *session, r *Report) error {
	defer l.summarize(r)
	if err := s.checkRoom(ctx, 2*l.Exported, 4*l.Exported); err != nil {
		return fmt.Errorf("export %s: %w; ask for less", size.Format(l.Exported), err)
	}
	if err := withBrancher(Subject{}, r, func(b *brancher) error { return l.scatter(ctx, s, b) }); err != nil {
		return err
	}
	if err := l.unchanged(ctx, r); err != nil || !r.has("zstd") {
		return err
	}
	return l.export(ctx, s, r)
}

func (l *Layers) writes(pattern string) (commands [][]string) {
	switch inUse := spreadFactor * l.Written; pattern {
	case spread:
		return [][]string{{"touch", fmt.Sprint(inUse, "B"), "0", fmt.Sprint(spreadFactor*dirtylog.PageSize, "B")}}
	case atRandom:
		for _, page := range rand.Perm(int(inUse / dirtylog.PageSize))[:l.Written/dirtylog.PageSize] {
			commands = append(commands, memoryRange{offset: pageBytes(page), bytes: dirtylog.PageSize}.touch())
		}
		return commands
	}
	return [][]string{memoryRange{bytes: l.Written}.touch()}
}

func (l *Layers) scatter(ctx context.Context, s *session, b *brancher) error {
	base, err := b.base(ctx, s, waiting, memoryFor(spreadFactor*l.Written), spreadFactor*l.Written)
	if err != nil {
		return err
	}
	before, err := s.client.Snapshot(ctx, base)
	if err != nil {
		return err
	}
	var trials []trial
	for _, pattern := range []string{inOrder, spread, atRandom} {
		p := at("pattern", pattern)
		trials = append(trials, trial{pattern, func(ctx context.Context) error {
			v, err := b.resume(ctx, s, base)
			for _, command := range l.writes(pattern) {
				if err == nil {
					_, err = v.do(ctx, command...)
				}
			}
			if err := cmp.Or(err, s.rest(ctx), warmHost(3*l.Written)); err != nil {
				return err
			}
			made, err := b.branch(ctx, v, p, vmm.Live, 0)
			if err != nil {
				return err
			}
			after, err := s.client.Snapshot(ctx, made.tag)
			// A snapshot that has left the first layer behind has stored all of its bytes again.
			b.r.add(storeGrowth, p, times, float64(after.StoredBytes-either(after.Layers > before.Layers, before.StoredBytes, 0))/float64(l.Written))
			return cmp.Or(err, v.remove(ctx), s.client.RemoveSnapshot(ctx, made.tag))
		}})
	}
	return cmp.Or(s.rounds(ctx, "committing", l.Rounds, trials...), s.client.RemoveSnapshot(ctx, base))
}

// unchanged marks pages as a device does that writes them with the bytes that they have.
func (l *Layers) unchanged(ctx context.Context, r *Report) error {
	base, _, err := workloadSnapshot(ctx, spinningOn(2*l.Written), memoryFor(2*l.Written))
	if err != nil {
		return err
	}
	defer base.Close()
	m, err := restoredMachine(ctx, base)
	if err != nil {
		return err
	}
	defer m.Close()
	first := (m.Memory().Size() - Subject{}.room(m.Memory().Size())) / dirtylog.PageSize
	m.Memory().Shadow().Mark(dirtylog.Run{First: int(first), Count: int(l.Written / dirtylog.PageSize)})
	next, _, err := m.Snapshot(ctx, vmm.SnapshotOptions{})
	if err != nil {
		return err
	}
	r.checkTarget("share of the dirty but unchanged pages that are stored", float64(next.Unstored()-base.Unstored())/float64(l.Written), times, atMost, 0.05)
	return next.Close()
}

// export gives zstd the export's own bytes, and syncs its file as an export is synced. Each round has a new
// snapshot, since the daemon remembers the digests of one that it has exported.
func (l *Layers) export(ctx context.Context, s *session, r *Report) error {
	exported, plain, copied := filepath.Join(s.dir, "export"), filepath.Join(s.dir, "plain"), filepath.Join(s.dir, "copy")
	zstd := func(args ...string) func() error {
		return func() error {
			if out, err := exec.CommandContext(ctx, "zstd", append(args, "-q", "-f")...).CombinedOutput(); err != nil {
				return fmt.Errorf("zstd: %w: %s", err, out)
			}
			f, err := os.Open(args[len(args)-1])
			if err != nil {
				return err
			}
			return errors.Join(f.Sync(), f.Close())
		}
	}
	return s.rounds(ctx, "exporting", (l.Rounds+1)/2, trial{exportTime, func(ctx context.Context) error {
		tag, err := Subject{}.base(ctx, s, waiting, memoryFor(l.Exported), l.Exported)
		step := func(series string, do func() error) {
			if err = cmp.Or(err, s.rest(ctx), warmHost(2*l.Exported)); err == nil {
				err = r.time(series, nil, do)
			}
		}
		step(exportTime, func() error { _, err := s.cli(ctx, "snapshot", "export", tag, exported); return err })
		err = cmp.Or(err, s.client.RemoveSnapshot(ctx, tag))
		_, pruned := s.client.Prune(ctx, api.PruneRequest{})
		err = cmp.Or(err, pruned)
		step(importTime, func() error { _, err := s.cli(ctx, "snapshot", "import", exported); return err })
		step(decompressTime, zstd("-d", exported, "-o", plain))
		step(compressTime, zstd("-1", "-T0", plain, "-o", copied))
		return cmp.Or(err, errors.Join(s.client.RemoveSnapshot(ctx, tag), os.Remove(exported), os.Remove(plain), os.Remove(copied)))
	}})
}

func (l *Layers) summarize(r *Report) {
	for _, pattern := range []string{spread, atRandom} {
		p := at("pattern", pattern)
		r.checkTarget(targetName(l.Written == 16*mib, "%s, %s", storeGrowth, pattern), r.median(storeGrowth, p), times, atMost, 2)
		r.checkTarget(targetName(l.Written == 16*mib, "%s, %s / %s", commitTime, pattern, inOrder),
			r.median(commitTime, p)/r.median(commitTime, at("pattern", inOrder)), times, atMost, 2)
	}
	r.addTarget(exportTime, compressTime, atMost, 1.25)
	r.addTarget(importTime, compressTime, atMost, 1.25)
}
