package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/bench/internal/qemu"
)

const (
	largeWrite, largeRead = "folder, write one large file", "folder, read one large file"
	smallWrite, smallRead = "folder, write small files", "folder, read small files"
	fileRate              = "files"

	pauseWith, pauseWithout = "pause with a folder", "pause without one"
	pausesPerRound          = 10

	// guestFree is about what Linux leaves of ioMemory.
	guestFree = "160M"
)

// A folderStep is a line for the guest's shell, and how many MiB or files it moves.
type folderStep struct {
	name, series, unit, line string
	amount                   int64
}

// folderSteps empty the guest's caches before they read. The host's stay warm.
func (o *IO) folderSteps() []folderStep {
	large := min(4*o.Amount, 2*gib)
	return []folderStep{
		{largeWrite, throughput, "MiB/s", "dd if=/dev/zero of=/mnt/new/large " + blocks(large), large / mib},
		{largeRead, throughput, "MiB/s", "dd if=/mnt/new/large of=/dev/null " + blocks(large), large / mib},
		{smallWrite, fileRate, "files/s", "tar xomf /small.tar -C /mnt/new", int64(o.Files)},
		{smallRead, fileRate, "files/s", "tar cf /dev/zero -C /mnt/project .", int64(o.Files)},
	}
}

// measureFolder compares a mounted folder with one that virtiofsd serves to QEMU, and then the pause with and without it.
func (o *IO) measureFolder(ctx context.Context, s *session, r *Report) error {
	dir := filepath.Join(s.dir, "folder")
	if err := (&project{dir: filepath.Join(dir, "project"), files: o.Files}).edit(1); err != nil {
		return err
	}
	request := Guest{MemoryBytes: new(ioMemory)}.coldBoot()
	request.Folders = []api.Folder{{Dir: dir, Path: "/mnt"}}
	s.progress("booting Linux with a folder", 0, 0)
	vm, err := s.create(ctx, request)
	if err != nil {
		return err
	}
	v := testVM{s, vm.ID, true}
	if err := besideQEMU(ctx, v, func(c *qemu.Config) { c.Folder = dir }, func(q qemuVM) error {
		// It gets the read-ahead that ramify's agent sets.
		if _, err := q.do(ctx, "mkdir -p /mnt && mount -t virtiofs "+qemu.FolderTag+" /mnt && echo 2048 >/sys/class/bdi/0:$(stat -c %d /mnt)/read_ahead_kb"); err != nil {
			return err
		}
		var trials []trial
		for name, sh := range shells(v, q) {
			if _, err := sh(ctx, "tar cf /small.tar -C /mnt/project . && sync"); err != nil {
				return err
			}
			trials = append(trials, trial{"folder, " + name, func(ctx context.Context) error { return o.useFolder(ctx, r, dir, name, sh) }})
		}
		return s.rounds(ctx, "using a folder", o.Rounds, trials...)
	}); err != nil {
		return err
	}
	for _, step := range o.folderSteps() {
		rate := func(vmm string) float64 { return r.median(step.series, at("path", step.name, "vmm", vmm)) }
		r.checkTarget(targetName(step.series != fileRate || o.Files == projectFiles, "%s, ramify / virtiofsd", step.name), rate(ours)/rate(theirs), times, atLeast, 1)
	}
	return errors.Join(o.measureFolderPause(ctx, r, v), s.client.Remove(ctx, v.id))
}

func (o *IO) useFolder(ctx context.Context, r *Report, dir, vmm string, sh shell) error {
	written := filepath.Join(dir, "new")
	if err := errors.Join(os.RemoveAll(written), os.Mkdir(written, 0o755)); err != nil {
		return err
	}
	for _, step := range o.folderSteps() {
		// Free memory is touched first, in the guest and in the host, since both may have given theirs back.
		_, err := sh(ctx, "echo 3 >/proc/sys/vm/drop_caches"+either(step.unit == "MiB/s", " && dd if=/dev/zero of=/dev/null status=none count=1 bs="+guestFree, ""))
		if err := cmp.Or(err, warmHost(either(step.name == largeWrite, 2*step.amount*mib, 0))); err != nil {
			return err
		}
		took, err := timedInside(sh, step.line)(ctx)
		if err != nil {
			return err
		}
		r.add(step.series, at("path", step.name, "vmm", vmm), step.unit, float64(step.amount)/took.Seconds())
	}
	last, err := os.ReadFile(filepath.Join(written, projectFile(o.Files-1)))
	if err == nil && !strings.HasSuffix(string(last), "1\n") {
		err = fmt.Errorf("the guest of %s has written a file wrongly", vmm)
	}
	return err
}

// measureFolderPause has two idle guests, of which one knows all of its folder's files.
func (o *IO) measureFolderPause(ctx context.Context, r *Report, mounted testVM) error {
	s := mounted.s
	plain, err := s.source(ctx, Guest{MemoryBytes: new(ioMemory)})
	if err != nil {
		return err
	}
	pause := func(series, vm string) trial {
		return trial{series, func(ctx context.Context) error {
			tag := s.newTag()
			b, err := s.client.Branch(ctx, vm, api.BranchRequest{Tag: tag})
			if err != nil {
				return err
			}
			r.addTime(series, nil, time.Duration(b.PauseMicros)*time.Microsecond)
			return s.client.RemoveSnapshot(ctx, tag)
		}}
	}
	err = s.rounds(ctx, "pausing", pausesPerRound*o.Rounds, pause(pauseWith, mounted.id), pause(pauseWithout, plain))
	r.addTarget(pauseWith, pauseWithout, atMost, 1.1)
	return cmp.Or(err, s.client.Remove(ctx, plain))
}
