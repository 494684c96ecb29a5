package guest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ramify-vmm/ramify/guest/internal/cache"
	"github.com/ramify-vmm/ramify/guest/internal/rootfs"
)

// ImageNames returns the names of the built-in images.
func ImageNames() []string { return slices.Sorted(maps.Keys(rootfs.Recipes)) }

// Image returns the path of a built-in image, which it builds on first use
// from the machine's apt sources: "busybox", or "python", a minimal Debian.
// The file is shared and must not be written. For any other name the error
// matches fs.ErrNotExist.
func Image(ctx context.Context, name string, progress func(string)) (string, error) {
	progress = orSilent(progress)
	recipe, ok := rootfs.Recipes[name]
	if !ok {
		return "", unknownImage(name)
	}
	shelf, err := cache.Open("images")
	if err != nil {
		return "", err
	}
	path, err := shelf.Ensure(ctx, fmt.Sprintf("%s-%d.ext4", name, recipe.Revision), progress, func(dst string) error {
		out, err := os.Create(dst)
		if err != nil {
			return err
		}
		return errors.Join(recipe.Build(ctx, out, filepath.Dir(dst), progress), out.Close())
	})
	if err != nil {
		return "", fmt.Errorf("build the image %s: %w", name, err)
	}
	return path, nil
}

type unknownImage string

func (name unknownImage) Error() string {
	return fmt.Sprintf("there is no built-in image %q; there are %s", string(name), strings.Join(ImageNames(), " and "))
}

func (unknownImage) Unwrap() error { return fs.ErrNotExist }
