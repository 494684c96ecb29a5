package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// DirVariable is the environment variable that names a directory for [Open] to
// take its files from.
const DirVariable = "RAMIFY_GUEST_DIR"

const (
	kernelFile    = "kernel"
	initramfsFile = "initramfs"
	modulesFile   = "modules"
	repairFile    = "repair"
	imageSuffix   = ".ext4"
)

// Files are what a machine of package vmm boots Linux from.
type Files struct {
	Kernel, Initramfs, Image *os.File
	// Modules is nil for a kernel that has none.
	Modules *os.File
}

// Open returns the files of a guest with ramify's agent and a built-in image,
// which it prepares as [FindKernel], [AgentInitramfs], [Modules] and [Image] do.
//
// If RAMIFY_GUEST_DIR is set it prepares nothing, and opens "kernel",
// "initramfs", the image's name with ".ext4" and, if it is there, "modules" in that
// directory. [Save] fills one.
func Open(ctx context.Context, image string, progress func(string)) (*Files, error) {
	paths, err := locate(ctx, []string{image}, progress)
	if err != nil {
		return nil, err
	}
	f := &Files{}
	for name, file := range map[string]**os.File{kernelFile: &f.Kernel, initramfsFile: &f.Initramfs, modulesFile: &f.Modules, image + imageSuffix: &f.Image} {
		if paths[name] == "" {
			continue
		}
		if *file, err = os.Open(paths[name]); err != nil {
			return nil, errors.Join(fmt.Errorf("open the guest's files: %w", err), f.Close())
		}
	}
	return f, nil
}

// Close closes the files. A machine that has booted from them runs on.
func (f *Files) Close() (err error) {
	for _, file := range []*os.File{f.Kernel, f.Initramfs, f.Modules, f.Image} {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return err
}

// Save copies what [Open] needs for these images into dir, which it makes. With
// that directory a program runs where there is no network and nothing of ramify.
func Save(ctx context.Context, dir string, images []string, progress func(string)) error {
	paths, err := locate(ctx, images, progress)
	if err != nil {
		return err
	}
	err = os.MkdirAll(dir, 0o755)
	for name, path := range paths {
		if err == nil {
			err = errors.Join(replaceFile(filepath.Join(dir, name), path), ctx.Err())
		}
	}
	if err != nil {
		return fmt.Errorf("save the guest's files: %w", err)
	}
	return nil
}

// SaveRepair adds the result of [RepairInitramfs] to a directory of [Save]. A daemon then needs nothing else.
func SaveRepair(ctx context.Context, dir string, progress func(string)) error {
	kernel, err := FindKernel(ctx, progress)
	if err != nil {
		return err
	}
	path, err := RepairInitramfs(ctx, kernel, progress)
	if err != nil {
		return err
	}
	return replaceFile(filepath.Join(dir, repairFile), path)
}

// Saved returns the path of a file in RAMIFY_GUEST_DIR, or "" if that has none of this name.
func Saved(name string) string {
	if dir := os.Getenv(DirVariable); dir != "" && filepath.IsLocal(name) && fingerprint(filepath.Join(dir, name)) != "" {
		return filepath.Join(dir, name)
	}
	return ""
}

// replaceFile never writes into dst, which may be a running machine's image. With no src it removes dst.
func replaceFile(dst, src string) error {
	if src == "" {
		if err := os.Remove(dst); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	in, err := os.Open(src)
	if err != nil {
		return err
	}
	defer in.Close()
	temp := dst + ".new"
	defer func() { _ = os.Remove(temp) }() // it is gone if all went well
	if err := writeFile(temp, func(w io.Writer) error {
		_, err := io.Copy(w, in)
		return err
	}); err != nil {
		return err
	}
	return os.Rename(temp, dst)
}

// locate returns the files' paths by their names in a directory of [Save].
func locate(ctx context.Context, images []string, progress func(string)) (paths map[string]string, err error) {
	paths = map[string]string{}
	if dir := os.Getenv(DirVariable); dir != "" {
		names := []string{kernelFile, initramfsFile}
		for _, image := range images {
			if filepath.Base(image) != image {
				return nil, unknownImage(image)
			}
			names = append(names, image+imageSuffix)
		}
		for _, name := range names {
			paths[name] = filepath.Join(dir, name)
			if _, err := os.Stat(paths[name]); err != nil {
				return nil, fmt.Errorf("%s names a directory without the guest's %s: %w; ramify-emulate takes the image's name with -image", DirVariable, name, err)
			}
		}
		if paths[modulesFile] = filepath.Join(dir, modulesFile); fingerprint(paths[modulesFile]) == "" {
			paths[modulesFile] = ""
		}
		return paths, nil
	}
	for _, image := range images {
		if !slices.Contains(ImageNames(), image) {
			return nil, unknownImage(image)
		}
	}
	kernel, err := FindKernel(ctx, progress)
	if err != nil {
		return nil, err
	}
	for _, image := range images {
		if paths[image+imageSuffix], err = Image(ctx, image, progress); err != nil {
			return nil, err
		}
	}
	if paths[modulesFile], err = Modules(ctx, kernel, progress); err != nil {
		return nil, err
	}
	paths[kernelFile] = kernel.ELF
	paths[initramfsFile], err = AgentInitramfs(ctx, kernel)
	return paths, err
}
