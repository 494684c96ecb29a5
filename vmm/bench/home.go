package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/control"
	"github.com/ramify-vmm/ramify/vmm/daemon/settings"
	"github.com/ramify-vmm/ramify/vmm/doctor"
)

const sharedMemory = "/dev/shm"

// setUp gives the session a directory in parent, which must be on a disk, and a daemon.
func (s *session) setUp(ctx context.Context, parent string) (err error) {
	if parent == "" {
		// The temporary directory is often held in memory.
		if parent, err = os.UserCacheDir(); err != nil {
			return fmt.Errorf("find a directory on the disk: %w; name one with --dir", err)
		}
		if err := os.MkdirAll(parent, 0o700); err != nil {
			return err
		}
	}
	if s.dir, err = s.scratch(parent, false); err != nil {
		return err
	}
	return s.startDaemon(ctx)
}

// tmpfsDir returns a new directory that is held in memory.
func (s *session) tmpfsDir() (string, error) { return s.scratch(sharedMemory, true) }

// onTmpfs returns a second session, whose daemon has its home and its store in memory.
func (s *session) onTmpfs(ctx context.Context) (*session, error) {
	dir, err := s.tmpfsDir()
	if err != nil {
		return nil, err
	}
	return s.secondSession(ctx, dir, nil)
}

// secondSession returns a second session, with a daemon in dir.
func (s *session) secondSession(ctx context.Context, dir string, configure func(*settings.Config)) (*session, error) {
	second := newSession(nil, s.progress)
	second.emulated, second.dir, second.configure = s.emulated, dir, configure
	s.undo = append(s.undo, second.tearDown)
	return second, second.startDaemon(ctx)
}

// scratch refuses the wrong kind of file system, whose figures would go by the other's name.
func (s *session) scratch(parent string, inMemory bool) (string, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(parent, &fs); err != nil {
		return "", fmt.Errorf("work in %s: %w", parent, err)
	}
	switch is := fs.Type == unix.TMPFS_MAGIC || fs.Type == unix.RAMFS_MAGIC; {
	case is && !inMemory:
		return "", fmt.Errorf("%s is held in memory; name a directory on a disk with --dir", parent)
	case inMemory && !is:
		return "", fmt.Errorf("%s is not a tmpfs", parent)
	}
	dir, err := os.MkdirTemp(parent, "ramify-bench-")
	if err == nil {
		s.undo = append(s.undo, func(context.Context) error { return os.RemoveAll(dir) })
	}
	return dir, err
}

func (s *session) home() string { return filepath.Join(s.dir, "home") }

func (s *session) settings() settings.Config {
	cfg := settings.Config{Home: s.home(), Host: doctor.KVM, BootTimeout: commandTimeout}
	if s.configure != nil {
		s.configure(&cfg)
	}
	return cfg
}

func (s *session) startDaemon(ctx context.Context) error {
	if err := s.connect(ctx); err != nil {
		return err
	}
	s.undo = append(s.undo, s.stopDaemon)
	return nil
}

func (s *session) connect(ctx context.Context) error {
	// An interruption would leave a daemon that is still starting, and cannot be shut down yet.
	c, err := control.Connect(context.WithoutCancel(ctx), s.settings())
	if err == nil {
		s.client = c
	}
	return err
}

func (s *session) stopDaemon(ctx context.Context) error {
	s.client.Close()
	_, err := control.Shutdown(ctx, s.settings(), api.ShutdownRequest{Discard: true})
	return err
}

func (s *session) restartDaemon(ctx context.Context) error {
	if err := s.stopDaemon(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	return s.connect(ctx)
}

// tearDown ends the session's daemons and removes its directories.
func (s *session) tearDown(ctx context.Context) (err error) {
	for _, undo := range slices.Backward(s.undo) {
		err = errors.Join(err, undo(ctx))
	}
	s.undo = nil
	return err
}
