// Package dirsync makes a directory in a VM equal to one on this machine, or takes a VM's changes back. It sends only
// what differs, carries deletions, and leaves out what git ignores by this machine's rules. It does not trust the guest.
//
// The package is for ramify's own programs, and makes no promise to others.
package dirsync

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/ramify-vmm/ramify/guest/wire/filetree"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/internal/ignore"
)

// maxListing bounds what is held of a guest's listing: each path and target, and entryBytes more.
const maxListing, entryBytes = 256 << 20, 128

// A Guest is the calls of a [client.Client] that a sync makes.
type Guest interface {
	Sandbox(ctx context.Context, vm string) (api.Sandbox, error)
	ListTree(ctx context.Context, vm, dir string, use func(io.Reader) error) error
	ReadTree(ctx context.Context, vm, dir string, digests bool, list io.Reader, use func(io.Reader) error) error
	WriteTree(ctx context.Context, vm, dir, owner string, changes io.Reader, use func(io.Reader) error) error
	ReadFile(ctx context.Context, vm, name string, w io.Writer) error
	CopyLimit() int64
}

// Options change what a sync does. With the zero value, it loses no change on this machine.
type Options struct {
	// Exclude has patterns in the syntax of gitignore(5). What they match is left alone on both sides.
	Exclude []string
	// DryRun only reports.
	DryRun bool
	// Owner is the USER[:GROUP] that gets the files in a VM, in place of the image's user.
	Owner string
	// Merge, on the way in, deletes only what an earlier sync brought.
	Merge bool
	// Overwrite, on the way out, also replaces and deletes what has changed on this machine.
	Overwrite bool
	// Confirm is called if most of the target's files would be deleted, and an error stops the sync. If it is nil, the sync stops.
	Confirm func(deleted, total int) error
	// Progress, unless nil, is told the bytes that have been copied.
	Progress func(done, total int64)
}

// A Result has paths that are relative to the two directories, and quoted as in an [api.FileChange].
type Result struct {
	Changes []api.FileChange `json:"changes"`
	// Kept has the files that have changed only on this machine, which a sync outwards leaves as they are.
	Kept []string `json:"kept,omitempty"`
}

// In makes a VM's directory equal to a local one.
func In(ctx context.Context, g Guest, local string, remote client.Location, o Options) (Result, error) {
	return run(ctx, &syncer{Options: o, guest: g, inwards: true}, local, remote)
}

// Out gives a local directory the changes that a VM's has had since the two were last synced. If a file has changed on
// both sides, it fails before it changes anything. It never writes into .git.
func Out(ctx context.Context, g Guest, remote client.Location, local string, o Options) (Result, error) {
	return run(ctx, &syncer{Options: o, guest: g}, local, remote)
}

type syncer struct {
	Options
	guest     Guest
	inwards   bool
	vm        string
	remote    string
	local     string
	dir       *filetree.Dir // nil until local exists
	git       *ignore.Git
	excludes  func(string, bool) bool
	noRemote  bool // the guest's directory does not exist
	hasRecord bool
}

func run(ctx context.Context, s *syncer, local string, remote client.Location) (result Result, err error) {
	s.vm, s.remote = remote.VM, path.Join("/", remote.Path)
	if err := s.open(ctx, local); err != nil {
		return result, err
	}
	defer func() {
		if s.dir != nil {
			s.dir.Close()
		}
	}()
	var here, there []filetree.Entry
	var last record
	group, both := errgroup.WithContext(ctx)
	group.Go(func() (err error) { here, err = s.listLocal(both); return err })
	group.Go(func() (err error) { there, err = s.listRemote(both); return err })
	group.Go(func() (err error) { last, err = s.loadRecord(both); return err })
	if err := group.Wait(); err != nil {
		return result, err
	}
	// Whoever empties a directory and syncs into it wants all the files, and not only those that have changed.
	before, known, after := last.split()
	if s.hasRecord = len(known) > 0 && len(here) > 0; !s.hasRecord && !s.inwards {
		known = nil
	}
	rows := join(here, there, known)
	if err := s.identify(ctx, rows); err != nil {
		return result, err
	}
	if result, err = s.plan(rows); err != nil || s.DryRun {
		return result, err
	}
	if err := s.confirm(rows); err != nil {
		return result, err
	}
	if s.inwards {
		err = s.send(ctx, rows)
	} else {
		err = s.fetch(ctx, rows)
	}
	if err != nil {
		return result, err
	}
	if err := s.saveRecord(ctx, last, before, rows, after); err != nil {
		return result, fmt.Errorf("the files are synced, but the VM could not keep a record of that: %w", err)
	}
	return result, nil
}

func (s *syncer) open(ctx context.Context, local string) (err error) {
	if s.excludes, err = ignore.Patterns(s.Exclude); err != nil {
		return err
	}
	if s.local, err = resolve(local); err != nil {
		return err
	}
	if !s.inwards && filetree.InGit(s.local) {
		return fmt.Errorf("%s is part of a .git directory, into which no sync writes", local)
	}
	if s.git, err = ignore.Open(ctx, s.local); err != nil {
		return err
	}
	s.dir, err = filetree.Open(s.local)
	if errors.Is(err, fs.ErrNotExist) && !s.inwards {
		return nil
	} else if errors.Is(err, syscall.ENOTDIR) {
		return fmt.Errorf("%s is not a directory; copy a single file without --sync", local)
	}
	return err
}

// resolve returns an absolute path with no links in it, of which the end need not exist.
func resolve(name string) (string, error) {
	if !filepath.IsAbs(name) {
		// filepath.Abs would misread a ".." that comes after a link.
		wd, err := os.Getwd()
		if err != nil {
			return "", err
		}
		name = wd + "/" + name
	}
	resolved, err := filepath.EvalSymlinks(name)
	if errors.Is(err, fs.ErrNotExist) {
		parent, last := filetree.Split(strings.TrimRight(name, "/"))
		resolved, err = resolve(parent + "/")
		resolved = filepath.Join(resolved, last)
	}
	return resolved, err
}

// skips says what a sync leaves alone, on both sides.
func (s *syncer) skips(ctx context.Context, e filetree.Entry) (bool, error) {
	if !e.IsDir() && !e.IsRegular() && !e.IsLink() || s.excludes(e.Path, e.IsDir()) {
		return true, nil
	}
	if !s.inwards {
		if is, err := s.git.IsRepository(ctx, e.Path); is || err != nil {
			return is, err
		}
	}
	return s.git.Ignores(ctx, e.Path, e.IsDir())
}

func (s *syncer) listLocal(ctx context.Context) (entries []filetree.Entry, _ error) {
	if s.dir == nil {
		return nil, nil
	}
	options := filetree.WalkOptions{Skip: func(e filetree.Entry) (bool, error) { return s.skips(ctx, e) }}
	err := s.dir.Walk(ctx, options, func(e filetree.Entry) error {
		entries = append(entries, e)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("in %s: %w", s.local, err)
	}
	return entries, nil
}

func (s *syncer) listRemote(ctx context.Context) (entries []filetree.Entry, _ error) {
	err := s.guest.ListTree(ctx, s.vm, s.remote, func(r io.Reader) error {
		for in, held, skipped := filetree.NewReader(r), 0, ""; ; {
			e, err := in.NextListed()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			if filetree.IsBelow(e.Path, skipped) {
				continue
			}
			if skip, err := s.skips(ctx, e); err != nil {
				return err
			} else if skip {
				e, skipped = filetree.Entry{Path: e.Path, Mode: filetree.Skipped}, e.Path
			}
			if held += entryBytes + len(e.Path) + len(e.Target); held > maxListing {
				return fmt.Errorf("%s has over %d files, which is too many for one sync; sync it in parts, or use --exclude", s.remote, len(entries))
			}
			entries = append(entries, e)
		}
	})
	if s.noRemote = api.HasCode(err, api.CodeNotFound) && s.inwards; s.noRemote {
		_, err = s.guest.Sandbox(ctx, s.vm) // it may be the VM that does not exist
	}
	return entries, err
}
