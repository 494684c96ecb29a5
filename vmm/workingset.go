package vmm

import (
	"context"
	"fmt"
	"io"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/loader"
)

// A WorkingSet is the pages that a guest has touched. Guests that go on from the
// same snapshot, or from related ones, touch much the same.
type WorkingSet struct {
	// Read holds the pages that are still shared, with the neighbours that the
	// host mapped along with them. Written holds the machine's own.
	Read, Written []dirtylog.Run
}

// WorkingSet returns what the guest has touched since the machine was made, and
// what [Machine.Prefetch] has mapped for it. pagemap is this process's
// /proc/self/pagemap, which a confined one must be given.
func (m *Machine) WorkingSet(pagemap io.ReaderAt) (WorkingSet, error) {
	read, written := dirtylog.NewSet(m.pages()), dirtylog.NewSet(m.pages())
	err := m.mem.PeekPages(dirtylog.Run{Count: m.pages()}, func(ram []byte) error {
		return dirtylog.EachPageState(pagemap, ram, func(page int, state dirtylog.PageState) {
			switch r := (dirtylog.Run{First: page, Count: 1}); {
			case !state.Present():
			case state.Private():
				written.Add(r)
			default:
				read.Add(r)
			}
		})
	})
	if err != nil {
		return WorkingSet{}, fmt.Errorf("reading which pages the guest has touched: %w", err)
	}
	return WorkingSet{Read: slices.Collect(read.Runs()), Written: slices.Collect(written.Runs())}, nil
}

// Prefetch holds the guest while it maps the pages of set, which costs a tenth
// of the guest's own faults on them. Call it right after Restore.
//
// No set can change what the guest sees, and pages outside RAM are ignored. But
// each written page takes memory, and may count as dirty in the next snapshot.
func (m *Machine) Prefetch(ctx context.Context, set WorkingSet) (err error) {
	ctx, done, err := m.begin(ctx)
	if err != nil {
		return err
	}
	defer done(&err)
	if m.base == nil {
		return errEmpty
	}
	_, err = m.stop(func() (hold bool, err error) { return m.frozen != nil, prefetcher{m}.prefetch(ctx, set) })
	return err
}

// A prefetcher maps a machine's pages ahead of its guest.
type prefetcher struct{ m *Machine }

// prefetch runs with the vCPUs stopped. What the host will not map is left to
// the guest's own fault, which then reports a damaged layer or a lack of memory.
func (p prefetcher) prefetch(ctx context.Context, set WorkingSet) error {
	m := p.m
	advise := func(r dirtylog.Run, advice int) {
		_ = m.mem.PeekPages(r, func(ram []byte) error { return unix.Madvise(ram, advice) })
	}
	// Copies come first. KVM maps a page writable only if it is the machine's own
	// by then, and replacing one that is mapped would cost a flush.
	for r := range chunks(setOf(m.pages(), set.Written)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		advise(r, unix.MADV_POPULATE_WRITE)
	}
	kvmCan := true
	for r := range chunks(setOf(m.pages(), set.Read, set.Written)) {
		if err := ctx.Err(); err != nil {
			return err
		}
		if kvmCan = kvmCan && p.preFault(r) == nil; !kvmCan {
			advise(r, unix.MADV_POPULATE_READ)
		}
	}
	return nil
}

// avoidHugePages keeps a resumed guest's scattered first writes from costing
// 2 MiB each. The snapshot allows them again where it has a long run of zeros.
func avoidHugePages(mem *dirtylog.Memory) {
	_ = mem.PeekPages(dirtylog.Run{Count: int(mem.Size() / dirtylog.PageSize)}, func(ram []byte) error {
		return unix.Madvise(ram, unix.MADV_NOHUGEPAGE) // fails only where there are none
	})
}

// preFault has KVM map the part of r that lies in each region.
func (p prefetcher) preFault(r dirtylog.Run) error {
	first, end := uint64(r.First)*dirtylog.PageSize, uint64(r.End())*dirtylog.PageSize
	offset := uint64(0)
	for _, region := range p.m.mem.Regions() {
		if from, to := max(first, offset), min(end, offset+region.Size); from < to {
			if err := p.m.cpus.VCPUs[0].PreFault(region.Addr+from-offset, to-from); err != nil {
				return err
			}
		}
		offset += region.Size
	}
	return nil
}

func setOf(pages int, lists ...[]dirtylog.Run) *dirtylog.Set {
	set := dirtylog.NewSet(pages)
	for _, r := range slices.Concat(lists...) {
		set.Add(r)
	}
	return set
}

// bootSet is what Linux will write on its way to init, which would else cost a
// fault for each page. It patches nearly all of its code, takes its first free
// pages from just above that, and puts its early tables at the top of RAM: 64
// bytes for each page, and some 6 MiB more.
func bootSet(entry loader.Entry, pages int) WorkingSet {
	const earlyTables = 6 << 20 / dirtylog.PageSize
	kernel := entry.Kernel
	kernel.Count += kernel.Count / 3
	top := pages/64 + earlyTables
	if entry.Initramfs.End() == pages {
		top += entry.Initramfs.Count
	}
	return WorkingSet{Written: []dirtylog.Run{kernel, entry.Initramfs, {First: pages - top, Count: top}}}
}
