package bench

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/dirsync"
)

const (
	projectFiles, filesPerDir, changedFiles = 10_000, 100, 10
	projectFileBytes                        = 1 << 10

	wholeCopy, syncChanged = "cp of 10,000 files", "cp --sync of 10 among them"
	findFiles, diffChanged = "find in the guest", "diff of 10 changed files"
)

// A project is a directory of small files, on the host and in a VM.
type project struct {
	testVM
	dir   string
	files int
	edits int
}

func projectFile(i int) string { return fmt.Sprintf("dir%d/file%d.txt", i/filesPerDir, i) }

// edit changes every step-th file on the host, and keeps its size, so that only its contents tell.
func (p *project) edit(step int) (err error) {
	p.edits++
	for i := 0; i < p.files && err == nil; i += step {
		path := filepath.Join(p.dir, projectFile(i))
		err = errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, bytes.Repeat(fmt.Appendf(nil, "%07d\n", p.edits), projectFileBytes/8), 0o644))
	}
	return err
}

func (p *project) sync(ctx context.Context, vm string, want int) error {
	result, err := dirsync.In(ctx, p.s.client, p.dir, client.Location{VM: vm, Path: "/project"}, dirsync.Options{})
	return checkChanges(result.Changes, want, err)
}

func checkChanges(changes []api.FileChange, want int, err error) error {
	if err == nil && len(changes) != want {
		return fmt.Errorf("%d files have changed, not %d", len(changes), want)
	}
	return err
}

// measureProject times a sync against a whole copy, and a diff against a find.
func (o *IO) measureProject(ctx context.Context, s *session, r *Report) (err error) {
	p := &project{testVM: testVM{s: s, linux: true}, dir: filepath.Join(s.dir, "project"), files: projectFiles}
	if p.id, err = s.source(ctx, Guest{}); err != nil {
		return err
	}
	s.progress("copying a project", 0, 0)
	if err := cmp.Or(p.edit(1), p.sync(ctx, p.id, projectFiles)); err != nil {
		return err
	}
	// Each trial has a new child, so the old side of a diff is a snapshot that no diff has read before.
	inChild := func(name string, use func(context.Context, testVM) error) trial {
		return trial{name, func(ctx context.Context) error {
			b, err := s.client.Branch(ctx, p.id, api.BranchRequest{N: 1, Labels: s.labels()})
			if err != nil {
				return err
			}
			return errors.Join(use(ctx, testVM{s, b.Children[0], true}), s.client.Remove(ctx, b.Children[0]))
		}}
	}
	if err := s.rounds(ctx, "syncing and comparing", o.Rounds,
		inChild(wholeCopy, func(ctx context.Context, child testVM) error {
			return r.time(wholeCopy, nil, func() error {
				return s.client.Copy(ctx, client.Location{Path: p.dir}, client.Location{VM: child.id, Path: "/copy"}, client.CopyOptions{})
			})
		}),
		trial{syncChanged, func(ctx context.Context) error {
			if err := p.edit(projectFiles / changedFiles); err != nil {
				return err
			}
			return r.time(syncChanged, nil, func() error { return p.sync(ctx, p.id, changedFiles) })
		}},
		inChild(findFiles, func(ctx context.Context, child testVM) error {
			return cmp.Or(changeInGuest(ctx, child), r.time(findFiles, nil, func() error {
				_, err := child.do(ctx, "find", "/", "-xdev")
				return err
			}))
		}),
		inChild(diffChanged, func(ctx context.Context, child testVM) error {
			return cmp.Or(changeInGuest(ctx, child), r.time(diffChanged, nil, func() error {
				changes, err := s.client.DiffFiles(ctx, api.FileDiffRequest{New: child.id})
				return checkChanges(changes, changedFiles, err)
			}))
		}),
	); err != nil {
		return err
	}
	r.addTarget(wholeCopy, syncChanged, atLeast, 10)
	r.addTarget(diffChanged, findFiles, atMost, 2)
	return s.client.Remove(ctx, p.id)
}

func changeInGuest(ctx context.Context, v testVM) error {
	args := []string{"sed", "-i", "s/0/x/"}
	for i := 0; i < projectFiles; i += projectFiles / changedFiles {
		args = append(args, "/project/"+projectFile(i))
	}
	_, err := v.do(ctx, args...)
	return err
}
