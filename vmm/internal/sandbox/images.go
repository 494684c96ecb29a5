package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"syscall"

	"github.com/ramify-vmm/ramify/guest"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/outside"
)

func isBuiltIn(image string) bool { return slices.Contains(guest.ImageNames(), image) }

func imageError(name string, err error) error {
	if errors.Is(err, snapshot.ErrNotFound) {
		return refuse(ErrNotFound, "no image %q; %s are built in, and `ramify image ls` lists the imported ones",
			name, strings.Join(guest.ImageNames(), " and "))
	}
	return err
}

func describeImage(image snapshot.Image) api.Image {
	return api.Image{Name: image.Name, Digest: image.Digest, SizeBytes: image.Bytes, CreatedAtUnix: image.Created.Unix(), BuiltIn: isBuiltIn(image.Name)}
}

func (m *Manager) storedImage(name string) (snapshot.Image, error) {
	images, err := m.store.Images()
	if err != nil {
		return snapshot.Image{}, err
	}
	if i := slices.IndexFunc(images, func(image snapshot.Image) bool { return image.Name == name }); i >= 0 {
		return images[i], images[i].Err
	}
	return snapshot.Image{}, imageError(name, snapshot.ErrNotFound)
}

// checkImage refuses an unknown image without fetching a known one. A built-in one
// that is not yet in the store is zero.
func (m *Manager) checkImage(name string) (snapshot.Image, error) {
	if err := checkName("image", name); err != nil {
		return snapshot.Image{}, err
	}
	image, err := m.storedImage(name)
	if isBuiltIn(name) && errors.Is(err, ErrNotFound) {
		return image, nil
	}
	return image, err
}

// prepareImage returns an image, and imports a built-in one on its first use.
func (m *Manager) prepareImage(ctx context.Context, name string, progress Progress) (snapshot.Image, error) {
	if !isBuiltIn(name) {
		return m.storedImage(name)
	}
	asset := outside.Image(name)
	if err := m.assets.turns[asset].take(ctx); err != nil {
		return snapshot.Image{}, err
	}
	defer m.assets.turns[asset].pass()
	if image, err := m.storedImage(name); !errors.Is(err, ErrNotFound) {
		return image, err
	}

	if _, err := m.cfg.Host.Prepare(ctx, asset, progress.say); err != nil {
		return snapshot.Image{}, fmt.Errorf("prepare image %s: %w", name, err)
	}
	progress.say("copying image " + name + " into the store")
	content, err := m.cfg.Host.Open(ctx, asset)
	if err != nil {
		return snapshot.Image{}, fmt.Errorf("fetch image %s: %w", name, err)
	}
	defer content.Close()
	return m.addImage(ctx, name, content)
}

func (m *Manager) addImage(ctx context.Context, name string, ext4 io.Reader) (snapshot.Image, error) {
	image, err := m.store.AddImage(ctx, name, ext4, nil, false)
	if err != nil {
		return image, fmt.Errorf("store image %s: %w", name, err)
	}
	m.tell(ctx, Event{Kind: ImageAdded, Name: name})
	return image, nil
}

// ImportImage makes an image from a tar archive or an ext4 file. A name that
// will not do is refused before src is read. src is closed only to interrupt it.
func (m *Manager) ImportImage(ctx context.Context, name string, src io.ReadCloser, progress Progress) (_ api.Image, err error) {
	ctx, leave, err := m.gate.enter(ctx)
	if err != nil {
		return api.Image{}, err
	}
	defer leave(&err)
	if err := checkName("image", name); err != nil {
		return api.Image{}, err
	}
	if isBuiltIn(name) {
		return api.Image{}, refuse(ErrConflict, "%q is the name of a built-in image; choose another", name)
	}
	if _, ok := m.images.take(name); !ok {
		return api.Image{}, refuse(ErrConflict, "image %q is being imported; choose another name", name)
	}
	defer m.images.free(name)
	if _, err := m.storedImage(name); err == nil {
		return api.Image{}, refuse(ErrConflict, "image %q exists; choose another name, or free it with `ramify image rm %s`", name, name)
	} else if !errors.Is(err, ErrNotFound) {
		return api.Image{}, err
	}

	ext4, err := m.makeImage(ctx, src)
	if err != nil {
		return api.Image{}, err
	}
	defer ext4.Close()
	progress.say("copying image " + name + " into the store")
	image, err := m.addImage(ctx, name, ext4)
	if err != nil {
		return api.Image{}, err
	}
	m.refreshPools(func(s spec) bool { return s.Image == name })
	return describeImage(image), nil
}

func (m *Manager) makeImage(ctx context.Context, src io.ReadCloser) (ext4 io.ReadCloser, err error) {
	defer interrupt(ctx, src)()
	ext4, err = m.cfg.Host.MakeImage(ctx, src)
	if err != nil && !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, fs.ErrPermission) {
		return nil, refuse(ErrInvalid, "%v", err)
	}
	return ext4, err
}

// Images describes the images in the store.
func (m *Manager) Images() ([]api.Image, error) {
	images, err := m.store.Images()
	all := []api.Image{}
	for _, image := range images {
		if !isHidden(image.Name) {
			all = append(all, describeImage(image))
		}
	}
	return all, err
}

// DeleteImage removes an image's name, its templates and its warm VMs, and frees
// what nothing else reaches.
func (m *Manager) DeleteImage(ctx context.Context, name string) error {
	if err := checkName("image", name); err != nil {
		return err
	}
	err := m.store.RemoveImage(name)
	if errors.Is(err, snapshot.ErrNotFound) && isBuiltIn(name) {
		return refuse(ErrNotFound, "image %q is not in the store; it enters on its first use", name)
	} else if err != nil {
		return imageError(name, err)
	}
	m.tell(ctx, Event{Kind: ImageRemoved, Name: name})
	m.refreshPools(func(s spec) bool { return s.Image == name })
	return errors.Join(m.templates.prune(), m.collectNow())
}
