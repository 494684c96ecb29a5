package rootfs

import (
	"archive/tar"
	"context"
	"os"

	"github.com/ramify-vmm/ramify/guest/internal/ext4"
)

// BuildFromBusybox writes an image to out that holds this machine's busybox and
// the libraries that it needs.
func BuildFromBusybox(ctx context.Context, out *os.File, busybox string, libraries []string) error {
	root := &root{image: ext4.NewBuilder(out)}
	if err := root.addSkeleton(); err != nil {
		return err
	}
	if err := root.copyProgram("/usr/bin/busybox", busybox); err != nil {
		return err
	}
	for _, library := range libraries {
		if err := root.copyProgram(library, library); err != nil {
			return err
		}
	}
	if err := root.linkAppletsOf(ctx, busybox); err != nil {
		return err
	}
	return root.image.Finish()
}

func (r *root) copyProgram(name, path string) error {
	program, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return r.add(entry{tar.TypeReg, name, 0o755, string(program)})
}
