// Package tarball copies one file or directory through a tar stream, as `cp -a` would copy it: with
// modes, times, and symbolic and hard links, but with no owners. The agent and the
// host use it at the two ends of a copy, in either direction.
//
// The package is for ramify's own programs, and makes no promise to others.
package tarball

import (
	"archive/tar"
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/internal/sparse"
)

const (
	bufferSize = 128 << 10
	// maxUnsized bounds a file that has to be read into memory to learn its size.
	maxUnsized = 32 << 20
)

// Name returns the name that [Pack] gives to path in the archive. It is "." for a path that stands
// for a directory's contents, such as "dir/.".
func Name(path string) string {
	name := filepath.Base(path)
	if name == "/" || name == ".." {
		return "."
	}
	return name
}

// Pack writes path and all below it to w. Symbolic links are not followed, except for path itself
// if it ends in a slash. Sockets are left out, and a device is an error.
func Pack(ctx context.Context, w io.Writer, path string) error {
	return packer{}.pack(ctx, w, path)
}

// PackSparse is [Pack] that leaves out the holes of sparse files, which not every reader of tar
// archives understands.
func PackSparse(ctx context.Context, w io.Writer, path string) error {
	return packer{sparse: true}.pack(ctx, w, path)
}

// PackExcept is [PackSparse] that does not read what exclude chooses by its name in the archive.
func PackExcept(ctx context.Context, w io.Writer, path string, exclude func(name string, isDir bool) bool) error {
	return packer{sparse: true, exclude: exclude}.pack(ctx, w, path)
}

// PackRoot is [Pack] for the contents of a directory that is to become a root file system. It also keeps
// owners, devices and fractions of a second.
func PackRoot(ctx context.Context, w io.Writer, dir string) error {
	if dir == "" {
		return fs.ErrNotExist
	}
	return packer{exact: true}.pack(ctx, w, dir+"/.")
}

func (p packer) pack(ctx context.Context, w io.Writer, path string) error {
	// Headers and padding are small writes, and each would become a frame on the way.
	p.out = bufio.NewWriterSize(w, bufferSize)
	p.archive, p.seen, p.buf = tar.NewWriter(p.out), map[inode]string{}, make([]byte, bufferSize)
	if err := p.add(ctx, path, Name(path)); err != nil {
		return err
	}
	if err := p.archive.Close(); err != nil {
		return err
	}
	return p.out.Flush()
}

type inode struct{ device, number uint64 }

func inodeOf(info fs.FileInfo) inode {
	stat := info.Sys().(*syscall.Stat_t)
	return inode{stat.Dev, stat.Ino}
}

type packer struct {
	exact   bool
	sparse  bool
	exclude func(name string, isDir bool) bool
	out     *bufio.Writer // under archive
	archive *tar.Writer
	seen    map[inode]string // the first name of each file that has several
	buf     []byte
}

func (p *packer) add(ctx context.Context, path, name string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	info, err := os.Lstat(path)
	if err != nil || info.Mode().Type() == fs.ModeSocket || p.exclude != nil && p.exclude(filepath.Clean(name), info.IsDir()) {
		return err
	}
	header, err := p.describe(path, name, info)
	if err != nil {
		return err
	}
	if header.Typeflag == tar.TypeReg {
		return p.addFile(ctx, path, header)
	}
	if err := p.archive.WriteHeader(header); err != nil || header.Typeflag != tar.TypeDir {
		return err
	}
	entries, err := os.ReadDir(path)
	for i := 0; err == nil && i < len(entries); i++ {
		err = p.add(ctx, path+"/"+entries[i].Name(), name+"/"+entries[i].Name())
	}
	return err
}

func (p *packer) describe(path, name string, info fs.FileInfo) (header *tar.Header, err error) {
	stat := info.Sys().(*syscall.Stat_t)
	header = &tar.Header{Name: name, Mode: int64(stat.Mode & 0o7777), ModTime: info.ModTime().Truncate(time.Second)}
	if p.exact {
		header.Uid, header.Gid, header.ModTime, header.Format = int(stat.Uid), int(stat.Gid), info.ModTime(), tar.FormatPAX
	}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag, header.Name = tar.TypeDir, name+"/"
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(path)
	case fs.ModeNamedPipe:
		header.Typeflag = tar.TypeFifo
	case 0:
		id := inodeOf(info)
		if first, ok := p.seen[id]; ok {
			header.Typeflag, header.Linkname = tar.TypeLink, first
			break
		}
		if stat.Nlink > 1 {
			p.seen[id] = name
		}
		header.Typeflag = tar.TypeReg
	default:
		if !p.exact {
			return nil, fmt.Errorf("%s is a device, which cannot be copied", path)
		}
		header.Typeflag, header.Devmajor, header.Devminor = tar.TypeBlock, int64(unix.Major(stat.Rdev)), int64(unix.Minor(stat.Rdev))
		if info.Mode()&fs.ModeCharDevice != 0 {
			header.Typeflag = tar.TypeChar
		}
	}
	return header, err
}

// addFile takes a large file that grows as long as it was when it was opened.
func (p *packer) addFile(ctx context.Context, path string, header *tar.Header) error {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	defer context.AfterFunc(ctx, func() { _ = f.Close() })() // a read of /proc/kmsg waits for ever
	info, err := f.Stat()
	if err != nil {
		return err
	}
	header.Size = info.Size()
	var content io.Reader = io.NewSectionReader(f, 0, header.Size)
	if p.sparse {
		if extents, ok := sparse.Extents(f, header.Size); ok {
			return p.addSparse(header, f, extents)
		}
	}
	// Whatever they hold, the files of /proc claim no bytes and those of /sys a page.
	if header.Size <= int64(os.Getpagesize()) {
		data, err := readAll(f)
		if err != nil {
			return err
		}
		header.Size, content = int64(len(data)), bytes.NewReader(data)
	}
	if err := p.archive.WriteHeader(header); err != nil {
		return err
	}
	return p.copy(p.archive, content, header.Size, path)
}

func readAll(f *os.File) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(f, maxUnsized+bufferSize))
	if len(data) > maxUnsized {
		err = fmt.Errorf("%s does not state its size and has over %d MiB; copy it as a stream, with - as the other side", f.Name(), maxUnsized>>20)
	}
	return data, err
}

func (p *packer) copy(w io.Writer, content io.Reader, size int64, path string) error {
	n, err := io.CopyBuffer(struct{ io.Writer }{w}, io.LimitReader(content, size), p.buf)
	if err == nil && n < size {
		err = &fs.PathError{Op: "read", Path: path, Err: errors.New("the file shrank while it was copied")}
	}
	return err
}
