package tarball

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"path"
)

// Filter copies those entries of an archive from [PackSparse] that keep chooses. They pass as they
// are, so holes stay holes. keep gets a clean name.
func Filter(w io.Writer, r io.Reader, keep func(name string, isDir bool) (bool, error)) error {
	const maxHeader = 4 << 20
	for {
		// A tar reader takes nothing past a header, so each entry can have one of its own.
		var raw bytes.Buffer
		header, err := tar.NewReader(io.TeeReader(io.LimitReader(r, maxHeader), &raw)).Next()
		if errors.Is(err, io.EOF) {
			_, err = raw.WriteTo(w)
			return err
		} else if err != nil {
			return fmt.Errorf("read the archive: %w", err)
		}
		size, err := storedBytes(header)
		if err != nil {
			return err
		}
		out := io.Discard
		if kept, err := keep(path.Clean(header.Name), header.Typeflag == tar.TypeDir); err != nil {
			return err
		} else if kept {
			out = w
		}
		if _, err := raw.WriteTo(out); err != nil {
			return err
		}
		if _, err := io.CopyN(out, r, size+int64(len(padding(size)))); errors.Is(err, io.EOF) {
			return io.ErrUnexpectedEOF
		} else if err != nil {
			return err
		}
	}
}

// storedBytes returns how much data follows a header. It must agree with whatever unpacks the
// archive, or an entry could pass unseen as the data of another.
func storedBytes(header *tar.Header) (int64, error) {
	records := header.PAXRecords
	switch header.Typeflag {
	case tar.TypeDir, tar.TypeSymlink, tar.TypeLink, tar.TypeFifo, tar.TypeChar, tar.TypeBlock:
		return 0, nil // whatever size it states
	}
	switch {
	case header.Typeflag == tar.TypeGNUSparse || records[majorRecord] != "" || records[minorRecord] != "":
		return 0, fmt.Errorf("%s is a sparse file in an unexpected format", quote(header.Name))
	case records[mapRecord] != "":
		extents, err := parseExtents(records[mapRecord], header.Size)
		return dataBytes(extents), err
	}
	return header.Size, nil
}
