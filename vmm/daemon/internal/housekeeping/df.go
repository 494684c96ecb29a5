package housekeeping

import (
	"context"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// DiskUsage tells what takes up the store, and what a prune would free.
func (s *Service) DiskUsage(ctx context.Context) (api.DiskUsage, error) {
	inv, err := s.takeInventory()
	if err != nil {
		return api.DiskUsage{}, err
	}
	_, free, err := s.Space(ctx)
	if err != nil {
		return api.DiskUsage{}, err
	}
	u := api.DiskUsage{Kinds: inv.kinds(), FreeBytes: free}
	for _, k := range u.Kinds {
		u.TotalBytes += k.Bytes
	}
	u.OtherBytes = max(0, spaceTaken(s.Store.Dir)-u.TotalBytes)
	u.TotalBytes += u.OtherBytes
	return u, nil
}

func (inv inventory) kinds() (kinds []api.KindUsage) {
	always, _ := inv.unused(api.PruneRequest{})
	counted, templateBytes := map[string]bool{}, inv.measure(always)
	for _, kind := range []string{api.KindImage, api.KindTemplate, api.KindSnapshot, api.KindSuspended, api.KindStopped, api.KindRunning} {
		k := api.KindUsage{Kind: kind}
		for _, t := range inv.things {
			if t.Kind != kind {
				continue
			}
			k.Count, k.Bytes = k.Count+1, k.Bytes+t.own
			for _, id := range t.files {
				if !counted[id] {
					counted[id], k.Bytes = true, k.Bytes+inv.usage.Bytes[id]
				}
			}
		}
		going, _ := inv.unused(api.PruneRequest{
			Images: kind == api.KindImage, Snapshots: kind == api.KindSnapshot, Suspended: kind == api.KindSuspended, Stopped: kind == api.KindStopped,
		})
		if k.ReclaimableBytes = inv.measure(going); kind != api.KindTemplate {
			k.ReclaimableBytes -= templateBytes
		}
		for _, t := range going {
			if t.Kind == kind {
				k.Unused++
			}
		}
		kinds = append(kinds, k)
	}
	return kinds
}

// spaceTaken passes over what it cannot read, as files come and go meanwhile.
func spaceTaken(dir string) (bytes int64) {
	_ = filepath.WalkDir(dir+"/", func(path string, entry fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if entry != nil && entry.Type().IsRegular() && syscall.Lstat(path, &stat) == nil {
			bytes += stat.Blocks * 512
		}
		return nil
	})
	return bytes
}
