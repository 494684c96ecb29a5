package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/internal/plot"
)

// The places of a store.
const (
	onDisk  = "disk"
	inTmpfs = "tmpfs"
)

// Size branches an idle guest whose memory is all in use: at each size, in each
// mode, with the store on disk and on tmpfs. A zero setting is the host's default.
type Size struct {
	Subject
	Sizes []int64
	// DiskOnly leaves out the store on tmpfs.
	DiskOnly bool
	// Tracker names the sources' tracker.
	Tracker string
	Rounds  int
}

// Check implements [Suite].
func (z *Size) Check() error {
	_, err := dirtylog.MethodNamed(z.Tracker)
	return errors.Join(err, ifGiven("rounds", z.Rounds, maxRounds), checkSweep(z.Sizes, func(n int64) error { return z.checkMemory(n, mib) }))
}

func (z *Size) describe() (name, about string) {
	about = fmt.Sprintf("%d rounds of %s, idle, with all of %s in use", z.Rounds, z.Subject, listSizes(z.Sizes))
	return "size", about + either(z.Tracker == "", "", ", and the tracker "+z.Tracker)
}

func (z *Size) prepare(ctx context.Context, t *hostRun) error {
	fill(t, &z.Rounds, 3, 3)
	fillSweep(t, &z.Sizes, vmm.MaxMemory, mibs(256, 1024, 4096), either(z.needsLinux(), mibs(160, 192), mibs(64, 128)))
	return z.Subject.prepare(ctx, t)
}

func (z *Size) measure(ctx context.Context, s *session, r *Report) error {
	points, err := z.points(ctx, s, r, onDisk)
	if err != nil {
		return err
	}
	if !z.DiskOnly {
		second, err := s.onTmpfs(ctx)
		if err != nil {
			return err
		}
		more, err := z.points(ctx, second, r, inTmpfs)
		if err != nil {
			return err
		}
		points = append(points, more...)
	}
	if len(points) == 0 {
		return errors.New("the host has no room for any of the sizes; ask for smaller ones")
	}
	defer z.summarize(r)
	return withBrancher(z.Subject, r, func(b *brancher) error { return b.sweep(ctx, s, z.Rounds, points) })
}

// points stores a guest of each size that the host has room for.
func (z *Size) points(ctx context.Context, s *session, r *Report, store string) (points []sweepPoint, _ error) {
	for _, memory := range z.Sizes {
		// A store holds the base, the source's latest full snapshot, and the next.
		err := s.checkRoom(ctx, either(store == inTmpfs, 3*memory, memory), 3*memory)
		if lack, ok := errors.AsType[noRoom](err); ok {
			r.Notes = append(r.Notes, fmt.Sprintf("%s and more is left out on %s: %v.", size.Format(memory), store, lack))
			break
		} else if err != nil {
			return nil, err
		}
		base, err := z.base(ctx, s, spinning, memory, z.room(memory))
		if err != nil {
			return nil, err
		}
		st := sweepPoint{s: s, at: at("memory_mib", memory/mib, "store", store), base: base, tracker: z.Tracker, modes: []vmm.Mode{vmm.Live, vmm.Diff, vmm.Full}}
		if store == onDisk && len(z.Sizes) > 1 && (memory == nearest(z.Sizes, 256*mib) || memory == nearest(z.Sizes, 4*gib)) {
			points = append(points, st.again(vmm.Live, vmm.Live))
		}
		points = append(points, st)
	}
	return points, nil
}

func (z *Size) summarize(r *Report) {
	pause := func(memory int64, mode vmm.Mode) float64 {
		return r.median(pauseTime, at("memory_mib", memory/mib, "store", onDisk, "mode", mode))
	}
	measured := slices.DeleteFunc(slices.Clone(z.Sizes), func(memory int64) bool { return !finite(pause(memory, vmm.Live)) })
	if len(measured) == 0 {
		return
	}
	small, large := nearest(measured, 256*mib), nearest(measured, 4*gib)
	if small == large {
		small = measured[0]
	}
	r.checkTarget(targetName(large == 4*gib, "full pause on disk / live pause, %s in use", size.Format(large)),
		pause(large, vmm.Full)/pause(large, vmm.Live), times, atLeast, 5000)
	if small < large {
		r.checkTarget(targetName(small == 256*mib && large == 4*gib, "live pause at %s / at %s", size.Format(large), size.Format(small)),
			pause(large, vmm.Live)/pause(small, vmm.Live), times, atMost, 1.5)
	}
	memory := plot.Axis{Label: "memory, MiB", Log: true}
	r.plotTimes("pause", "The pause, by the size of memory", memory, r.curves(pauseTime, "memory_mib", nil))
	r.plotTimes("commit", "From the request to a durable tag, by the size of memory", memory, r.curves(commitTime, "memory_mib", nil))
}
