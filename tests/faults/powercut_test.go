package faults

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/tests/internal/inject"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// A recording is a run of requests whose every moment is recorded.
type recording struct {
	fixture
	disk *disk
	// digests has the bytes of each acknowledged snapshot, by its id.
	digests map[string]uint64
	// trap, if set, is triggered by the next fsync of its directory.
	trap atomic.Pointer[trap]
}

type trap struct {
	directory string
	handle    inject.Handler // the fsync does not count
}

// The power may go at any moment of these recordings. What is left must open, keep
// every promise, and show no name that is not whole.
func TestPowerMayBeCutAtAnyMoment(t *testing.T) {
	t.Parallel()
	for name, play := range map[string]func(*recording){
		"branches":    (*recording).branches,
		"suspensions": (*recording).suspensions,
		"removals":    (*recording).removals,
		"images":      (*recording).images,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := emptyFixture(t)
			h := &recording{fixture: r, disk: newDisk(r.home.Dir, t.TempDir(), storeDirs), digests: map[string]uint64{}}
			r.calls.Handle(h.observe)
			r.start()
			play(h)
			r.daemon.Kill()
			r.calls.Handle(nil)
			r.must(h.disk.close())
			h.replay()
		})
	}
}

func (h *recording) observe(c inject.Call) unix.Errno {
	if t := h.trap.Load(); t != nil && c.Op == inject.Sync && c.Path == filepath.Join(h.store, t.directory) && h.trap.CompareAndSwap(t, nil) {
		return t.handle(c)
	}
	h.disk.observe(c)
	return 0
}

// interrupt has a request fail at its fsync of a directory: by an error, or by the daemon's death.
func (h *recording) interrupt(directory string, kill bool, request func() error) {
	h.Helper()
	h.trap.Store(&trap{directory, func(c inject.Call) unix.Errno {
		if kill {
			if err := h.calls.Kill(c.PID); err != nil {
				h.Error(err)
			}
		}
		return unix.EIO
	}})
	if err := request(); err == nil || h.trap.Load() != nil {
		h.Fatalf("the request did not fail at its fsync of %s: %v", directory, err)
	}
	if kill {
		h.restart()
	}
}

func (h *recording) take(sr storeRequest, s dirtyVM, tag string) {
	h.Helper()
	b, err := sr.do(h.ctx(), h.fixture, s.ID, tag)
	h.must(err)
	h.acknowledge(tag, b.SnapshotID, s.sum)
}

// acknowledge notes a tag's bytes, once its guest has verified them.
func (h *recording) acknowledge(tag, id, sum string) {
	h.Helper()
	h.disk.promise("tags/"+tag, id)
	h.wantTag(tag, sum)
	h.withCopy(h.store, func(st *snapshot.Store) (err error) {
		h.digests[id], err = digest(h.ctx(), st, tag)
		return err
	})
}

func (h *recording) drop(tag string) {
	h.Helper()
	h.disk.promise("tags/"+tag, "")
	h.untag(tag)
	h.disk.promise("tags/"+tag, nothing)
}

func (h *recording) branches() {
	vm := h.boot()
	for i, sr := range []storeRequest{takeChild, takeDiff, takeFull} {
		h.take(sr, h.dirty(vm, "16K", fmt.Sprint(i*8, "K")), sr.name)
	}

	// This layer reaches the disk with no tag, and the daemon dies before its name is synced.
	s := h.dirty(vm, "16K", "64K")
	h.interrupt("layers", true, func() error {
		_, err := h.api.Branch(h.ctx(), vm.ID, api.BranchRequest{Tag: "lost"})
		return err
	})
	h.take(takeLive, s, "after")
}

func (h *recording) suspensions() {
	const tag = "sleeper"
	h.take(takeSuspend, h.dirty(h.create(bootRequest(tag)), "16K", "0"), tag)
	s := h.dirty(h.resume(tag), "16K", "8K")
	h.disk.promise("tags/"+tag, anything)
	h.interrupt("tags", false, func() error {
		_, err := takeSuspend.do(h.ctx(), h.fixture, s.ID, tag)
		return err
	})
	h.take(takeSuspend, s, tag)

	h.disk.promise("tags/"+tag, anything)
	compact, err := h.api.Compact(h.ctx(), tag, "")
	h.must(err)
	h.acknowledge(tag, compact.SnapshotID, s.sum)
	h.drop(tag)
}

// removals has the collector run while a name's removal is not yet durable.
func (h *recording) removals() {
	vm := h.boot()
	for _, tag := range []string{"plain", "failed", "killed", "kept"} {
		h.take(takeLive, h.dirty(vm, "16K", "0"), tag)
	}
	h.drop("plain")
	for _, tag := range []string{"failed", "killed"} {
		h.disk.promise("tags/"+tag, "")
		h.interrupt("tags", tag == "killed", func() error { return h.api.RemoveSnapshot(h.ctx(), tag) })
		h.collect()
	}

	h.interrupt("tags", false, func() error {
		_, err := h.api.Branch(h.ctx(), vm.ID, api.BranchRequest{Tag: "undone"})
		return err
	})
	h.collect()
}

// collect has the collector run, by a request that syncs neither tags nor images.
func (h *recording) collect() {
	h.Helper()
	h.remove(h.boot().ID)
	h.eventually(func() error {
		if tags, manifests := h.names(h.store, "tags"), h.names(h.store, "manifests"); len(manifests) != len(tags) {
			return fmt.Errorf("the tags %q have the manifests %q", tags, manifests)
		}
		return nil
	})
	h.disk.promise("tags/never", nothing)
}

func (h *recording) images() {
	for _, name := range []string{"plain", "killed"} {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		h.must(errors.Join(w.WriteHeader(&tar.Header{Name: name, Mode: 0o644}), w.Close()))
		image, err := h.api.ImportImage(h.ctx(), name, &archive)
		h.must(err)
		h.disk.promise("images/"+name, image.Digest)

		h.disk.promise("images/"+name, "")
		if name == "killed" {
			h.interrupt("images", true, func() error { return h.api.RemoveImage(h.ctx(), name) })
		} else {
			h.must(h.api.RemoveImage(h.ctx(), name))
			h.disk.promise("images/"+name, nothing)
		}
		h.eventually(func() error {
			if left := h.names(h.store, "layers"); len(left) > 0 {
				return fmt.Errorf("the layers %q are left", left)
			}
			return nil
		})
		h.disk.promise("images/never", nothing)
	}
}

func (h *recording) replay() {
	type outcome struct {
		crashState
		names map[string]string
	}
	var seen []outcome
	home := h.TempDir()
	for _, m := range h.disk.moments {
		for _, w := range m.crashStates() {
			i := slices.IndexFunc(seen, func(o outcome) bool { return o.equal(w) })
			var err error
			if i < 0 {
				h.must(errors.Join(os.RemoveAll(home), w.build(home)))
				i, seen = len(seen), append(seen, outcome{crashState: w})
				seen[i].names, err = h.examine(filepath.Join(home, "store"))
			}
			if err == nil {
				err = m.owed.keptBy(seen[i].names)
			}
			if err != nil {
				h.Fatalf("the power goes %s, with the unsynced entries of %q written: %v\nthat leaves %q",
					m.label, w.kept, err, slices.Sorted(maps.Keys(w.files)))
			}
		}
	}
	h.Logf("%d moments left %d different stores", len(h.disk.moments), len(seen))
}

func (p promises) keptBy(names map[string]string) error {
	for name, want := range p {
		got, exists := names[name]
		if !exists {
			got = nothing
		}
		if got != want && (want != anything || !exists) {
			return fmt.Errorf("%s is %s, and was acknowledged as %s", name, got, want)
		}
	}
	return nil
}

// examine opens a store as the next daemon would, and returns the ids of its
// names. It fails unless each is whole.
func (h *recording) examine(dir string) (map[string]string, error) {
	st, err := snapshot.Open(dir)
	if err != nil {
		return nil, err
	}
	defer st.Close()
	if _, err := st.Collect(); err != nil {
		return nil, err
	}
	if damage, err := st.Verify(h.Context(), nil); err != nil || len(damage) > 0 {
		return nil, fmt.Errorf("verifying: %v", []any{damage, err})
	}
	tags, tagsErr := st.Tags()
	images, imagesErr := st.Images()
	names := map[string]string{}
	for _, image := range images {
		names["images/"+image.Name] = image.Digest
	}
	for _, tag := range tags {
		names["tags/"+tag.Name] = tag.Info.ID
		got, err := digest(h.Context(), st, tag.Name)
		if err != nil {
			return nil, err
		}
		if want, acknowledged := h.digests[tag.Info.ID]; acknowledged && got != want {
			return nil, fmt.Errorf("the tag %s has other bytes than were acknowledged", tag.Name)
		}
	}
	return names, errors.Join(tagsErr, imagesErr)
}

// digest hashes a tag's state and all of its memory that was ever written.
func digest(ctx context.Context, st *snapshot.Store, tag string) (uint64, error) {
	s, err := st.Load(ctx, tag)
	if err != nil {
		return 0, err
	}
	defer s.Close()
	blank, err := snapshot.Blank(s.Info().MemoryBytes, nil, s.Info().DiskBytes)
	if err != nil {
		return 0, err
	}
	defer blank.Close()
	written, _, err := snapshot.Diff(blank, s)
	if err != nil {
		return 0, err
	}
	sum := xxhash.New()
	fmt.Fprint(sum, written, string(s.State()))
	for _, r := range written {
		if _, err := io.Copy(sum, io.NewSectionReader(s.Memory(), r.Offset, r.Length)); err != nil {
			return 0, err
		}
	}
	return sum.Sum64(), nil
}
