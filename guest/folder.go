package guest

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
	"time"
)

// TarFolder writes the contents of dir to w as a tar for MakeImage. It keeps
// owners, modes, times, links and device nodes, follows no link inside dir,
// and leaves out sockets, which a tar cannot hold.
func TarFolder(ctx context.Context, w io.Writer, dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	p := packer{root: root, out: tar.NewWriter(w), linked: map[fileID]string{}}
	if err := p.add(ctx, "."); err != nil {
		return fmt.Errorf("read the folder %s: %w", dir, err)
	}
	return p.out.Close()
}

type fileID struct{ device, inode uint64 }

type packer struct {
	root   *os.Root
	out    *tar.Writer
	linked map[fileID]string // the first name of each file that has several
}

// add recurses by itself because io/fs refuses names that are not UTF-8.
func (p *packer) add(ctx context.Context, name string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	info, err := p.root.Lstat(name)
	if err != nil || info.Mode()&fs.ModeSocket != 0 {
		return err
	}
	h, err := p.header(name, info)
	if err != nil {
		return err
	}
	if err := p.out.WriteHeader(h); err != nil {
		return err
	}
	if h.Typeflag != tar.TypeReg && h.Typeflag != tar.TypeDir {
		return nil
	}

	f, err := p.root.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	if h.Typeflag == tar.TypeReg {
		if _, err := io.CopyN(p.out, contextReader{ctx, f}, h.Size); err != nil {
			return fmt.Errorf("copy %q: %w", name, err)
		}
		return nil
	}
	children, err := f.Readdirnames(0)
	if err != nil {
		return err
	}
	slices.Sort(children)
	for _, child := range children {
		if err := p.add(ctx, path.Join(name, child)); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) header(name string, info fs.FileInfo) (h *tar.Header, err error) {
	var target string
	if info.Mode()&fs.ModeSymlink != 0 {
		if target, err = p.root.Readlink(name); err != nil {
			return nil, err
		}
	}
	if h, err = tar.FileInfoHeader(info, target); err != nil {
		return nil, err
	}
	// Only PAX keeps fractions of a second; the other times would be noise.
	h.Name, h.Format, h.AccessTime, h.ChangeTime = name, tar.FormatPAX, time.Time{}, time.Time{}
	if st, ok := info.Sys().(*syscall.Stat_t); ok && st.Nlink > 1 && !info.IsDir() {
		id := fileID{st.Dev, st.Ino}
		if first, ok := p.linked[id]; ok {
			h.Typeflag, h.Linkname, h.Size = tar.TypeLink, first, 0
		} else {
			p.linked[id] = name
		}
	}
	return h, nil
}

// contextReader makes a long copy stop when its context ends.
type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}
