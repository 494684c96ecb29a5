package daemon

import (
	"cmp"
	"context"
	"errors"
	"os"
	"runtime"
	"slices"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/osutil"
)

func (s *services) maxSandboxes() int { return cmp.Or(s.cfg.MaxSandboxes, defaultMaxSandboxes) }

// status describes the daemon now. Its warnings say what was found missing, stray or damaged at the
// start, and name each tag or image that cannot be read.
func (s *services) status() (status api.Status, err error) {
	status = s.cfg.Status
	status.Running, status.Warnings = true, s.warnings()
	status.Usage, err = s.usage()
	return status, err
}

func (s *services) warnings() []string {
	return slices.Concat(s.cfg.Status.Warnings, s.repairs.Warnings(), s.history.Warnings(), s.store.Warnings())
}

func (s *services) usage() (api.Usage, error) {
	u, err := s.launcher.Usage()
	stored, imagesErr := s.images.List()
	u.Snapshots, u.Images, u.MaxSandboxes, u.Goroutines = s.catalog.Count(), len(stored), s.maxSandboxes(), runtime.NumGoroutine()
	records, _ := os.ReadDir(s.records.Files.Path) // a warning names a directory that cannot be read
	u.Files = u.Workers + len(records) + s.store.CountFiles()
	for _, vm := range s.vms.Records() {
		if u.Sandboxes++; vm.Running() {
			u.RunningSandboxes++
		}
	}
	for _, p := range s.pools.List() {
		u.Pools++
		u.WarmSandboxes += p.Ready
	}
	return u, errors.Join(err, imagesErr)
}

// space measures the store's file system. On the emulated host the real one around it can fill up first.
func (s *services) space(ctx context.Context) (total, free int64, err error) {
	if total, free, err = osutil.Space(s.store.Dir); err != nil || s.cfg.outerFree == nil {
		return total, free, err
	}
	outer, err := s.cfg.outerFree(ctx)
	return total, min(free, outer), err
}
