package travel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/ramify-vmm/ramify/vmm/internal/registry"
)

const (
	downloadsVariable = "RAMIFY_DOWNLOADS"
	// maxDownloads is what the directory keeps between pulls.
	maxDownloads = 4 << 30
	// A blob that arrives wrong is downloaded so many times in all.
	maxTries = 3
)

// downloads is a directory of blobs that have been checked, each under its digest. Images share their
// layers through it, and a pull that is repeated finds what the first one got. Any process may remove any file.
type downloads string

func openDownloads() (downloads, error) {
	dir, err := os.Getenv(downloadsVariable), error(nil)
	if dir == "" {
		dir, err = os.UserCacheDir()
		dir = filepath.Join(dir, "ramify", "downloads")
	}
	if err == nil {
		err = os.MkdirAll(dir, 0o700)
	}
	if err != nil {
		return "", fmt.Errorf("make a directory for downloads: %w; set %s to one that you can write", err, downloadsVariable)
	}
	return downloads(dir), nil
}

// blobPrefix keeps the files apart from whatever else a user has in the directory.
const blobPrefix = "ramify-blob-"

func (d downloads) path(blob v1.Descriptor) string {
	return filepath.Join(string(d), blobPrefix+blob.Digest.Hex)
}

// find returns nil for a blob that is missing or damaged.
func (d downloads) find(blob v1.Descriptor) *os.File {
	f, err := os.Open(d.path(blob))
	if err != nil {
		return nil
	}
	if digest, size, err := v1.SHA256(f); err != nil || digest != blob.Digest || size != blob.Size {
		_ = f.Close() // only read
		return nil
	}
	_ = os.Chtimes(f.Name(), time.Time{}, time.Now()) // it only orders the removals
	return f
}

func (d downloads) add(blob v1.Descriptor, fill func(io.Writer) error) (*os.File, error) {
	f, err := os.CreateTemp(string(d), blobPrefix+"*.part")
	if err != nil {
		return nil, err
	}
	if err := fill(f); err != nil {
		return nil, errors.Join(err, f.Close(), os.Remove(f.Name()))
	}
	_ = os.Rename(f.Name(), d.path(blob)) // the open file serves, even if another process has removed it
	return f, nil
}

// trim removes the blobs that were used longest ago.
func (d downloads) trim(room int64) {
	entries, _ := os.ReadDir(string(d)) // the next pull tries again
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasPrefix(entry.Name(), blobPrefix) {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, file := range files {
		if room -= file.Size(); room < 0 {
			_ = os.Remove(filepath.Join(string(d), file.Name()))
		}
	}
}

// fetch returns a blob, which it downloads unless the directory has it. moved is given what comes from the registry.
func (s source) fetch(ctx context.Context, blob v1.Descriptor, moved io.Writer) (f *os.File, err error) {
	if f = s.downloads.find(blob); f != nil {
		return f, nil
	}
	for try := 0; try < maxTries && (try == 0 || errors.Is(err, registry.ErrWrongBlob)); try++ {
		f, err = s.downloads.add(blob, func(w io.Writer) error { return s.download(ctx, io.MultiWriter(w, moved), blob) })
	}
	if errors.Is(err, syscall.ENOSPC) {
		err = fmt.Errorf("%w; %s can name a directory with more room", err, downloadsVariable)
	}
	return f, err
}

// eachBlob calls use with the contents of each blob in turn, while the next ones are fetched in parallel.
func (s source) eachBlob(ctx context.Context, blobs []v1.Descriptor, moved io.Writer, use func(i int, blob io.Reader) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var fetches sync.WaitGroup
	defer fetches.Wait()
	type result struct {
		file *os.File
		err  error
	}
	// Its capacity bounds the fetches under way, and the files that are open.
	queue := make(chan chan result, registry.Parallel-1)
	fetches.Go(func() {
		defer close(queue)
		for i := 0; i < len(blobs) && ctx.Err() == nil; i++ {
			done := make(chan result, 1)
			queue <- done
			fetches.Go(func() {
				f, err := s.fetch(ctx, blobs[i], moved)
				done <- result{f, err}
			})
		}
	})
	var failure error
	used := 0
	for done := range queue {
		next := <-done
		if failure = cmp.Or(failure, next.err); failure == nil {
			failure = use(used, io.NewSectionReader(next.file, 0, blobs[used].Size))
		}
		if used++; next.file != nil {
			_ = next.file.Close() // it was written whole, and has been read
		}
		if failure != nil {
			cancel()
		}
	}
	return cmp.Or(failure, context.Cause(ctx))
}
