package apt

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"sync"

	"github.com/ramify-vmm/ramify/guest/internal/tool"
)

// Walk calls visit for each file in a package, with a clean absolute name.
// dpkg-deb decompresses several times faster than Go's xz.
func Walk(ctx context.Context, deb string, visit func(*tar.Header, io.Reader) error) error {
	return walkPart(ctx, deb, "--fsys-tarfile", visit)
}

// WalkControl is [Walk] for the files that describe the package to dpkg.
func WalkControl(ctx context.Context, deb string, visit func(*tar.Header, io.Reader) error) error {
	return walkPart(ctx, deb, "--ctrl-tarfile", visit)
}

func walkPart(ctx context.Context, deb, part string, visit func(*tar.Header, io.Reader) error) error {
	r, w := io.Pipe()
	var unpacker sync.WaitGroup
	defer unpacker.Wait()
	unpacker.Go(func() {
		_, err := tool.Call{Program: "dpkg-deb", Package: "dpkg", Args: []string{part, deb}, Stdout: w}.Run(ctx)
		w.CloseWithError(err)
	})
	err := walk(r, visit)
	r.CloseWithError(err)
	if err != nil {
		return fmt.Errorf("unpack %s: %w", filepath.Base(deb), err)
	}
	return nil
}

func walk(r io.Reader, visit func(*tar.Header, io.Reader) error) error {
	archive := tar.NewReader(r)
	for {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// The end of the pipe carries dpkg-deb's exit status.
			_, err = io.Copy(io.Discard, r)
			return err
		}
		if err != nil {
			return err
		}
		h.Name = path.Join("/", h.Name)
		if err := visit(h, archive); err != nil {
			return err
		}
	}
}
