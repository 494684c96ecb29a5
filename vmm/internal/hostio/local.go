package hostio

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/ramify-vmm/ramify/guest"
)

// Local returns the host that this process runs on. OpenFile reaches only into the allowed directories.
// Every reader that it returns is an *os.File.
func Local(allowed []string) Host {
	return &local{allowed: slices.Clone(allowed), keys: make(map[string]knownKey)}
}

type local struct {
	allowed []string

	mu   sync.Mutex
	keys map[string]knownKey // by asset; guarded by mu
}

// A knownKey spares hashing a file again while it stays the same.
type knownKey struct {
	file fs.FileInfo
	key  string
}

func (l *local) Prepare(ctx context.Context, asset string, progress func(string)) (string, error) {
	f, err := openAsset(ctx, asset, progress)
	if errors.Is(err, errNoModules) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer f.Close()
	key, err := l.key(asset, f)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", asset, err)
	}
	return key, nil
}

func (l *local) key(asset string, f *os.File) (string, error) {
	now, err := f.Stat()
	if err != nil {
		return "", err
	}
	l.mu.Lock()
	known, ok := l.keys[asset]
	l.mu.Unlock()
	if ok && os.SameFile(known.file, now) && known.file.Size() == now.Size() && known.file.ModTime().Equal(now.ModTime()) {
		return known.key, nil
	}

	hash := sha256.New()
	if _, err := io.Copy(hash, f); err != nil {
		return "", err
	}
	key := hex.EncodeToString(hash.Sum(nil))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keys[asset] = knownKey{now, key}
	return key, nil
}

func (l *local) Open(ctx context.Context, asset string) (io.ReadCloser, error) {
	return reader(openAsset(ctx, asset, nil))
}

func (l *local) MakeImage(ctx context.Context, src io.Reader) (io.ReadCloser, error) {
	// An image may be far larger than /tmp, which is often held in memory.
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, fmt.Errorf("find a place for the image: %w", err)
	}
	cache = filepath.Join(cache, "ramify")
	if err := os.MkdirAll(cache, 0o700); err != nil {
		return nil, fmt.Errorf("find a place for the image: %w", err)
	}
	dir, err := os.MkdirTemp(cache, ".import-")
	if err != nil {
		return nil, fmt.Errorf("find a place for the image: %w", err)
	}
	defer func() { _ = os.RemoveAll(dir) }()

	path := filepath.Join(dir, "image.ext4")
	if err := guest.MakeImage(ctx, src, path, quiet); err != nil {
		return nil, err
	}
	return reader(os.Open(path))
}

func (l *local) OpenFile(_ context.Context, path string) (io.ReadCloser, error) {
	return reader(openWithin(l.allowed, path))
}

func openAsset(ctx context.Context, asset string, progress func(string)) (*os.File, error) {
	if progress == nil {
		progress = quiet
	}
	path, err := locate(ctx, asset, progress)
	if err != nil {
		return nil, err
	}
	if path == "" {
		return nil, errNoModules
	}
	return os.Open(path)
}

var errNoModules = errors.New("the kernel has no modules")

func locate(ctx context.Context, asset string, progress func(string)) (_ string, err error) {
	name, isImage := strings.CutPrefix(asset, imagePrefix)
	if path := guest.Saved(name + map[bool]string{true: ".ext4"}[isImage]); path != "" {
		return path, nil
	} else if isImage {
		return guest.Image(ctx, name, progress)
	}
	if asset == Certificates || asset == ExtraCertificates {
		return locateCertificates(asset), nil
	}
	var kernel *guest.Kernel
	switch name, release, own := strings.Cut(asset, "@"); {
	case asset != Kernel && asset != Repair && name != Initramfs && name != Modules:
		return "", fmt.Errorf("asset %q: %w", asset, errors.ErrUnsupported)
	case own:
		asset, kernel = name, guest.KernelOfRelease(ctx, release)
	default:
		if kernel, err = guest.FindKernel(ctx, progress); err != nil {
			return "", err
		}
	}
	switch asset {
	case Kernel:
		return kernel.ELF, nil
	case Repair:
		return guest.RepairInitramfs(ctx, kernel, progress)
	case Modules:
		return guest.Modules(ctx, kernel, progress)
	}
	return guest.AgentInitramfs(ctx, kernel)
}

// reader keeps a nil file from becoming an interface value that is not nil.
func reader(f *os.File, err error) (io.ReadCloser, error) {
	if err != nil {
		return nil, err
	}
	return f, nil
}

func quiet(string) {}
