package snapshot

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"
)

// An Image is a name for a read-only disk in a store. Snapshots reach the disk
// itself, so removing or replacing the name harms none of them.
type Image struct {
	Name    string
	Digest  string // SHA-256 over its length and its pages; equal disks are stored once
	Bytes   int64
	Created time.Time
	Note    json.RawMessage // the caller's own data
	Err     error           // set if the image's record cannot be read
}

func describeImage(name string, e *entry) Image {
	return Image{Name: name, Digest: e.Target, Bytes: e.Bytes, Created: e.Created, Note: slices.Clone(e.Note), Err: e.err}
}

// AddImage durably stores the raw disk that r delivers.
func (st *Store) AddImage(ctx context.Context, name string, r io.Reader, note json.RawMessage, replace bool) (Image, error) {
	if _, err := st.names.checkFree(imagesDir, name, replace); err != nil {
		return Image{}, err
	}
	e := &entry{record: record{Version: formatVersion, Created: time.Now().UTC(), Note: slices.Clone(note)}}
	var unpin func()
	err := st.dir.create(func(f *os.File) (path string, err error) {
		if e.Target, e.Bytes, err = writeImage(ctx, f, r, maxPages); err != nil {
			return "", err
		}
		e.reaches = []string{e.Target}
		unpin, err = st.names.pin(e.reaches)
		return st.dir.path(layersDir, e.Target), err
	})
	if unpin != nil {
		defer unpin()
	}
	if err == nil {
		st.names.files.add(layersDir, e.Target)
		var f *layerFile
		if f, err = st.layers.open(ctx, e.Target, trustFile, nil); err == nil {
			err = errors.Join(f.Close(), syncDir(st.dir.path(layersDir)))
		}
	}
	if err == nil {
		err = st.names.bind(imagesDir, name, e, replace)
	}
	if err != nil {
		return Image{}, fmt.Errorf("storing the image %q: %w", name, withRemedy(err))
	}
	return describeImage(name, e), nil
}

func writeImage(ctx context.Context, f *os.File, r io.Reader, room int) (id string, bytes int64, err error) {
	digest, sum := sha256.New(), xxhash.New()
	buffer := make([]byte, bufferPages*pageSize)
	pages := 0
	for ended := false; !ended; {
		// Not io.ReadFull, whose error for a short end is also a cut stream's.
		n := 0
		for n < len(buffer) && !ended {
			read, err := r.Read(buffer[n:])
			if n, ended = n+read, errors.Is(err, io.EOF); err != nil && !ended {
				return "", 0, err
			}
		}
		filled := buffer[:(n+pageSize-1)/pageSize*pageSize]
		clear(filled[n:])
		err := eachNonZero(pages, filled, func(first int, data []byte) error {
			hashPages(digest, first, data)
			hashPages(sum, first, data)
			_, err := f.WriteAt(data, int64(1+first)*pageSize)
			return err
		})
		if err := errors.Join(err, ctx.Err()); err != nil {
			return "", 0, err
		}
		if pages += len(filled) / pageSize; pages > room {
			return "", 0, errors.New("it is over the limit of 1 TiB")
		}
	}
	if pages == 0 {
		return "", 0, errors.New("it is empty")
	}
	digest.Write(binary.LittleEndian.AppendUint64(nil, uint64(pages)))
	id = hex.EncodeToString(digest.Sum(nil))
	sumAt, err := writeIndex(f, id, true, wholeIndex(pages))
	if err != nil {
		return "", 0, err
	}
	return id, int64(pages) * pageSize, writeSum(f, sumAt, sum.Sum64())
}

// OpenImage returns an image's file, for [Blank]. It is checked as by [Store.Load].
func (st *Store) OpenImage(ctx context.Context, name string) (*os.File, error) {
	e, unpin, err := st.names.resolve(imagesDir, name)
	if err != nil {
		return nil, err
	}
	defer unpin()
	if e.err != nil {
		return nil, e.err
	}
	f, err := st.layers.open(ctx, e.Target, trustStamp, nil)
	if err != nil {
		return nil, st.names.damage(layersDir, e.Target, err)
	}
	return f.File, nil
}

// Images describes every image, in order of name.
func (st *Store) Images() ([]Image, error) {
	if err := st.names.checkOpen(); err != nil {
		return nil, err
	}
	entries, names := st.names.entries(imagesDir)
	images := make([]Image, len(names))
	for i, name := range names {
		images[i] = describeImage(name, entries[name])
	}
	return images, nil
}

// RemoveImage deletes an image's name. Its space comes back with [Store.Collect],
// once no snapshot reaches it.
func (st *Store) RemoveImage(name string) error { return st.names.unbind(imagesDir, name) }
