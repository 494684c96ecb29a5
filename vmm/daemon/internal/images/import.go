package images

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"syscall"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/events"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// temporaryPrefix hides an image that lasts only as long as its request.
const temporaryPrefix = ".rootfs-"

// OpenHostFile opens the file on the real host that a request names in field.
func (s *Service) OpenHostFile(ctx context.Context, field, path string) (io.ReadCloser, error) {
	if path == "" {
		return nil, errs.Invalid("%s must name a file on the host", field)
	}
	f, err := s.cfg.Host.OpenFile(ctx, path)
	if err != nil {
		return nil, errs.Invalid("%s: %v", field, err)
	}
	return f, nil
}

// Import makes an image of what guest.MakeImage takes. A name that will not do
// is refused before src is read. src is closed only to interrupt it.
func (s *Service) Import(ctx context.Context, name, source string, src io.ReadCloser, progress events.Progress) (_ api.Image, err error) {
	ctx, leave, err := s.cfg.Drain.Enter(ctx)
	if err != nil {
		return api.Image{}, err
	}
	defer leave(&err)
	if name, err = NormalizeName(name); err != nil {
		return api.Image{}, err
	}
	if !spec.IsImageLabel(source) {
		return api.Image{}, errs.Invalid("source must be a digest")
	}
	if IsReserved(name) {
		return api.Image{}, errs.Conflict("%q is the name of a built-in image; choose another", name)
	}
	if _, ok := s.busy.Reserve(name); !ok {
		return api.Image{}, errs.Conflict("image %q is being imported; choose another name", name)
	}
	defer s.busy.Release(name)
	if _, err := s.stored(name); api.IsImageReference(name) {
		defer s.cfg.Store.CollectLater() // for the image that it may replace
	} else if err == nil {
		return api.Image{}, errs.Conflict("image %q exists; choose another name, or free it with `ramify image rm %s`", name, name)
	} else if !errors.Is(err, errs.ErrNotFound) {
		return api.Image{}, err
	}
	ext4, err := s.convert(ctx, src)
	if err != nil {
		return api.Image{}, err
	}
	defer ext4.Close()
	progress.Say("copying image " + name + " into the store")
	image, err := s.add(ctx, imageMeta{Name: name, Source: source}, ext4)
	return describe(image), err
}

func (s *Service) convert(ctx context.Context, src io.ReadCloser) (ext4 io.ReadCloser, err error) {
	defer syncutil.CloseWhenDone(ctx, src)()
	ext4, err = s.cfg.Host.MakeImage(ctx, src)
	if err != nil && !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, fs.ErrPermission) {
		return nil, errs.Invalid("%v", err)
	}
	return ext4, err
}

func (s *Service) add(ctx context.Context, m imageMeta, ext4 io.Reader) (snapshot.Image, error) {
	name := m.Name
	var meta []byte
	if api.IsImageReference(name) || m.BuiltIn {
		meta, _ = json.Marshal(m) // plain data always encodes
	}
	image, err := s.cfg.Store.AddImage(ctx, storeName(name), ext4, meta, api.IsImageReference(name))
	if err != nil {
		return image, fmt.Errorf("store image %s: %w", name, err)
	}
	s.cfg.Events.Publish(ctx, events.Event{Kind: events.ImageAdded, Name: name})
	return image, nil
}

// ImportTemporary is [Service.Import] for an image that no caller sees. Snapshots of its
// guest keep its content after remove.
func (s *Service) ImportTemporary(ctx context.Context, src io.ReadCloser, progress events.Progress) (image snapshot.Image, remove func(), err error) {
	ext4, err := s.convert(ctx, src)
	if err != nil {
		return image, nil, err
	}
	defer ext4.Close()
	progress.Say("copying the root file system into the store")
	image, err = s.cfg.Store.AddImage(ctx, temporaryPrefix+spec.NewID(), ext4, nil, false)
	return image, func() {
		if err := s.cfg.Store.RemoveImage(image.Name); err != nil {
			s.cfg.Log.Warn("a root file system stays in the store until the next start", "error", err)
		}
		s.cfg.Store.CollectLater()
	}, err
}

// RemoveTemporary removes the images of requests that a crash cut short.
func (s *Service) RemoveTemporary() error {
	all, err := s.cfg.Store.Images()
	for _, image := range all {
		if strings.HasPrefix(image.Name, temporaryPrefix) {
			err = errors.Join(err, s.cfg.Store.RemoveImage(image.Name))
		}
	}
	return err
}
