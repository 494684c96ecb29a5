package travel

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/internal/snapstream"
)

var zstdMagic = []byte{0x28, 0xb5, 0x2f, 0xfd}

// Export writes a snapshot to w, with all that a resume needs.
func Export(ctx context.Context, c *client.Client, tag string, w io.Writer) (Transfer, error) {
	return Options{}.Export(ctx, c, tag, w)
}

// Export is the function of that name, with these options.
func (o Options) Export(ctx context.Context, c *client.Client, tag string, w io.Writer) (Transfer, error) {
	p, err := o.describe(ctx, c, tag)
	if err != nil {
		return Transfer{}, err
	}
	progress, written := newMeter(c, "exporting "+tag, p.Parts), &client.Meter{}
	err = compress(io.MultiWriter(w, written), func(w io.Writer) error {
		if err := snapstream.WriteHead(w, p); err != nil {
			return err
		}
		// Each part is checked: damage should show now, and not when the copy is the only one left.
		return readParts(ctx, c, tag, p.Parts, func(part api.Part, r io.Reader) error { return send(w, r, part, progress) })
	})
	t := newTransfer(tag, p)
	t.MovedLayers, t.MovedBytes = t.Layers, written.Count()
	return t, err
}

// copyPart copies the part that is next in r, and fails unless it matches its digest.
func copyPart(w io.Writer, r io.Reader, part api.Part) error {
	digest := sha256.New()
	if _, err := io.CopyN(io.MultiWriter(w, digest), r, part.Bytes); err != nil {
		return snapstream.Cut(err)
	}
	if hex.EncodeToString(digest.Sum(nil)) != part.Digest {
		return fmt.Errorf("the snapshot is damaged: part %.12s does not match its digest", part.Digest)
	}
	return nil
}

// ExportFile is [Export] to a file that only its owner can read. The file appears,
// in the place of any other, once it is whole and durable.
func ExportFile(ctx context.Context, c *client.Client, tag, path string) (Transfer, error) {
	return Options{}.ExportFile(ctx, c, tag, path)
}

// ExportFile is the function of that name, with these options.
func (o Options) ExportFile(ctx context.Context, c *client.Client, tag, path string) (t Transfer, err error) {
	err = writeWhole(path, func(w io.Writer) (err error) {
		t, err = o.Export(ctx, c, tag, w)
		return err
	})
	return t, err
}

func writeWhole(path string, write func(io.Writer) error) error {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		device, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(write(device), device.Close())
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	// With no name, not even a kill leaves anything behind. Not every file system can do that.
	draft := filepath.Join(dir.Name(), ".ramify-"+rand.Text())
	f, err := os.OpenFile(dir.Name(), os.O_WRONLY|unix.O_TMPFILE, 0o600)
	nameless := !errors.Is(err, unix.EOPNOTSUPP)
	if !nameless {
		f, err = os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	}
	if err != nil {
		return err
	}
	defer func() { _, _ = f.Close(), os.Remove(draft) }() // it has been synced and renamed, or is of no use
	if err := write(&writeBehind{file: f}); err != nil {
		return err
	}
	if err = f.Sync(); err == nil && nameless {
		err = unix.Linkat(unix.AT_FDCWD, fmt.Sprint("/proc/self/fd/", f.Fd()), unix.AT_FDCWD, draft, unix.AT_SYMLINK_FOLLOW)
	}
	if err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return dir.Sync()
}

// A writeBehind sets the disk to work as a file grows, so that little is left for its sync.
type writeBehind struct {
	file             *os.File
	written, started int64
}

func (w *writeBehind) Write(p []byte) (int, error) {
	const stride = 8 << 20
	n, err := w.file.Write(p)
	if w.written += int64(n); w.written-w.started >= stride {
		_ = unix.SyncFileRange(int(w.file.Fd()), w.started, w.written-w.started, unix.SYNC_FILE_RANGE_WRITE) // the sync reports a failure
		w.started = w.written
	}
	return n, err
}

// Import takes in what [Export] wrote, also if it has been decompressed since.
// It checks all of r, and sends the daemon only what that lacks.
func Import(ctx context.Context, c *client.Client, r io.Reader, how Arrival) (Transfer, error) {
	read := &client.Meter{}
	file := bufio.NewReaderSize(io.TeeReader(r, read), 256<<10)
	var stream io.Reader = file
	if start, _ := file.Peek(len(zstdMagic)); bytes.Equal(start, zstdMagic) {
		decoder, err := snapstream.Decompressor(file)
		if err != nil {
			return Transfer{}, err
		}
		stream = explained{decoder}
	}
	p, err := snapstream.ReadHead(stream)
	if err != nil {
		return Transfer{}, err
	}
	t, err := deliver(ctx, c, p, how, fileSource{stream, p.Parts, newMeter(c, "importing", p.Parts)})
	t.MovedBytes = read.Count()
	return t, err
}

// A fileSource reads the parts of an exported file, after its head.
type fileSource struct {
	file     io.Reader
	parts    []api.Part
	progress *client.Meter
}

func (s fileSource) writeManifest(_ context.Context, w io.Writer) error {
	if err := s.expect(s.parts[0]); err != nil {
		return err
	}
	return send(w, s.file, s.parts[0], s.progress)
}

func (s fileSource) writeMissing(_ context.Context, w io.Writer, missing map[string]bool) error {
	for _, part := range s.parts[1:] {
		err := s.expect(part)
		if err == nil && !missing[part.Digest] {
			err = copyPart(s.progress, s.file, part)
		} else if err == nil { // the daemon checks it
			if err = snapstream.WriteLabel(w, part); err == nil {
				_, err = io.CopyN(io.MultiWriter(w, s.progress), s.file, part.Bytes)
			}
		}
		if err != nil {
			return snapstream.Cut(err)
		}
	}
	return atEnd(s.file)
}

// expect reads a part's label.
func (s fileSource) expect(part api.Part) error {
	digest, err := snapstream.ReadLabel(s.file)
	if err == nil && digest != part.Digest {
		return fmt.Errorf("the snapshot is damaged: part %.12s is not in its place", part.Digest)
	}
	return snapstream.Cut(err)
}

// send writes a part's label, and then the part, which is next in r.
func send(w io.Writer, r io.Reader, part api.Part, progress *client.Meter) error {
	if err := snapstream.WriteLabel(w, part); err != nil {
		return err
	}
	return copyPart(io.MultiWriter(w, progress), r, part)
}

// atEnd also has a decompressor check its frame's checksum.
func atEnd(r io.Reader) error {
	switch _, err := io.ReadFull(r, make([]byte, 1)); {
	case err == nil:
		return errors.New("the snapshot is damaged: it holds more than it describes")
	case errors.Is(err, io.EOF):
		return nil
	default:
		return err
	}
}

// explained gives a decompressor's errors a subject.
type explained struct{ io.Reader }

func (e explained) Read(p []byte) (int, error) {
	n, err := e.Reader.Read(p)
	switch {
	case err == nil, errors.Is(err, io.EOF):
	case errors.Is(err, io.ErrUnexpectedEOF):
		err = snapstream.ErrCut
	default:
		err = fmt.Errorf("the snapshot is damaged or cannot be read: %w", err)
	}
	return n, err
}
