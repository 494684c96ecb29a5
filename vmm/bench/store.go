package bench

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"slices"

	"github.com/ramify-vmm/ramify/guest/size"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
)

const (
	// storeScale is how many times larger the second store is, and the second snapshot.
	storeScale  = 10
	maxStoreTag = 10_000

	treeTime, treeBytes = "snapshot ls --tree, as a process", "the output of snapshot ls --tree"
	listTime, gitTime   = "ramify ls", "git --version"
	firstResume         = "first resume of a daemon to first response"
)

// The requests that concern one tag, or none.
const (
	resumeTag, createTag, describeTag, removeTag, getStatus = "resume", "snapshot create", "snapshot info", "snapshot rm", "status"
)

// Store compares requests to a daemon with those to one that has ten times as many tags, and
// a daemon's first resume with that of a snapshot ten times as large. A zero setting is the host's default.
type Store struct {
	// Tags and InUse are the smaller side of each comparison.
	Tags   int
	InUse  int64
	Rounds int
}

// Check implements [Suite].
func (b *Store) Check() error {
	if b.InUse < 0 || b.InUse%mib != 0 {
		return fmt.Errorf("the memory in use must be whole MiB, not %s", size.Format(b.InUse))
	}
	return cmp.Or(ifGiven("rounds", b.Rounds, maxRounds), ifGiven("tags", b.Tags, maxStoreTag),
		Subject{}.checkMemory(memoryFor(storeScale*b.InUse), storeScale*b.InUse))
}

func memoryFor(inUse int64) int64 { return inUse + 64*mib }

func (b *Store) needsLinux() bool { return false }

func (b *Store) describe() (name, about string) {
	return "store", fmt.Sprintf("%d rounds among %d and %d tags of the workload guest, each made from the one before; a daemon's first resume with %s and %s in use",
		b.Rounds, b.Tags, storeScale*b.Tags, size.Format(b.InUse), size.Format(storeScale*b.InUse))
}

func (b *Store) prepare(_ context.Context, t *hostRun) error {
	fill(t, &b.Tags, 200, 10)
	fill(t, &b.InUse, 200*mib, 8*mib)
	fill(t, &b.Rounds, 25, 5)
	return t.includeCLI("git")
}

func (b *Store) measure(ctx context.Context, s *session, r *Report) error {
	if err := s.checkRoom(ctx, 2*storeScale*b.InUse, 2*storeScale*b.InUse); err != nil {
		return fmt.Errorf("write %s: %w; ask for less", size.Format(storeScale*b.InUse), err)
	}
	defer b.summarize(r)
	if err := b.startUp(ctx, s, r); err != nil {
		return err
	}
	var requests, resumes []trial
	for _, scale := range []int{1, storeScale} {
		dir, err := s.scratch(s.dir, false)
		if err != nil {
			return err
		}
		side, err := s.secondSession(ctx, dir, nil)
		if err != nil {
			return err
		}
		more, err := b.amongTags(ctx, side, r, scale*b.Tags)
		if err != nil {
			return err
		}
		resume, err := afterRestart(ctx, s, r, int64(scale)*b.InUse)
		if err != nil {
			return err
		}
		requests, resumes = append(requests, more...), append(resumes, resume)
	}
	if err := s.rounds(ctx, "timing requests", b.Rounds, requests...); err != nil {
		return err
	}
	return s.rounds(ctx, "restarting the daemon", (b.Rounds+4)/5, resumes...)
}

// startUp times the command line as a whole process, beside a small one in C.
func (b *Store) startUp(ctx context.Context, s *session, r *Report) error {
	if !r.has("git") {
		return nil
	}
	process := func(name string, c commandLine, arg string) trial {
		return trial{name, func(ctx context.Context) error {
			return r.time(name, nil, func() error { _, err := c.run(ctx, arg); return err })
		}}
	}
	git, _ := exec.LookPath("git") // it has just been found
	defer r.addTarget(listTime, gitTime, atMost, 2)
	return s.rounds(ctx, "starting processes", 4*b.Rounds, process(listTime, s.commandLine(), "ls"), process(gitTime, commandLine{path: git}, "--version"))
}

// amongTags fills a store. Its trials use a tag of the same depth, however many there are.
func (b *Store) amongTags(ctx context.Context, s *session, r *Report, count int) ([]trial, error) {
	id, err := s.source(ctx, Subject{}.guest(waiting, vmm.MinMemory))
	if err != nil {
		return nil, err
	}
	var tags []string
	for n := range count {
		s.progress("making tags", n, count)
		tags = append(tags, s.newTag())
		if err := (testVM{s: s, id: id}).write(ctx, memoryRange{bytes: 4096}); err != nil {
			return nil, err
		}
		if _, err := s.client.Branch(ctx, id, api.BranchRequest{Tag: tags[n]}); err != nil {
			return nil, err
		}
	}
	tag, where := tags[b.Tags/2], at("tags", count)
	timeAll := func(ctx context.Context) (err error) {
		step := func(name string, do func() error) {
			if err = cmp.Or(err, s.rest(ctx)); err == nil {
				err = r.time(name, where, do)
			}
		}
		var v testVM
		made := s.newTag()
		step(resumeTag, func() (err error) { v, err = Subject{}.resume(ctx, s, tag); return err })
		step(createTag, func() error { _, err := s.client.Branch(ctx, v.id, api.BranchRequest{Tag: made}); return err })
		if err == nil {
			err = v.remove(ctx)
		}
		step(describeTag, func() error { _, err := s.client.Snapshot(ctx, made); return err })
		step(removeTag, func() error { return s.client.RemoveSnapshot(ctx, made) })
		step(getStatus, func() error { _, err := s.client.Status(ctx); return err })
		step(treeTime, func() error {
			out, err := s.cli(ctx, "snapshot", "ls", "--tree")
			r.add(treeBytes, where, "KiB", float64(len(out))/1024)
			return err
		})
		return err
	}
	return []trial{{where.String(), timeAll}}, nil
}

// afterRestart stores a snapshot, and returns the trial that resumes it in a new daemon.
func afterRestart(ctx context.Context, s *session, r *Report, inUse int64) (trial, error) {
	tag, err := Subject{}.base(ctx, s, waiting, memoryFor(inUse), inUse)
	where := at("in_use_mib", inUse/mib)
	return trial{where.String(), func(ctx context.Context) error {
		if err := s.restartDaemon(ctx); err != nil {
			return err
		}
		if err := s.rest(ctx); err != nil {
			return err
		}
		var v testVM
		took, err := timed(func() (err error) {
			if v, err = (Subject{}).resume(ctx, s, tag); err == nil {
				err = v.ping(ctx)
			}
			return err
		})
		if err != nil {
			return err
		}
		r.addTime(firstResume, where, took)
		// The daemon repeats the check of the layers in the background, and a restart must not cut that short.
		checked, err := s.client.Verify(ctx, tag)
		if err == nil && !checked.OK {
			err = fmt.Errorf("the store is damaged: %v", checked.Damage)
		}
		return cmp.Or(err, v.remove(ctx))
	}}, err
}

func (b *Store) summarize(r *Report) {
	for _, series := range []string{resumeTag, createTag, describeTag, removeTag, getStatus, treeTime, treeBytes} {
		r.checkTarget(targetName(b.Tags == 200, "%s, among %d tags / %d", series, storeScale*b.Tags, b.Tags),
			r.median(series, at("tags", storeScale*b.Tags))/r.median(series, at("tags", b.Tags)),
			times, atMost, either(slices.Contains([]string{treeTime, treeBytes}, series), 12, 1.3))
	}
	small := b.InUse / mib
	r.checkTarget(targetName(small == 200, "%s, %d MiB / %d MiB", firstResume, storeScale*small, small),
		r.median(firstResume, at("in_use_mib", storeScale*small))/r.median(firstResume, at("in_use_mib", small)), times, atMost, 1.5)
}
