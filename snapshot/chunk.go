package snapshot

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"math"

	"github.com/ramify-vmm/ramify/dirtylog"
)

const (
	chunkMagic       = "RAMIFYC\n"
	chunkHeaderBytes = 16

	// maxChunks keeps a description within a request's size, and an OCI manifest
	// within the 4 MiB that registries take.
	maxChunks      = 8192
	maxWindowPages = 256 * mibPages

	mibPages = 1 << 20 / pageSize
)

// A region is a set of pages that is cut into chunks on its own. The blocks that a
// disk still has from its image are apart from the rest, since fewer of them change.
type region uint8

const (
	memoryRegion region = iota
	diskRegion
	imageRegion
	modulesRegion
	regions
)

// space returns the place in a manifest of the space that r is a part of.
func (r region) space() int { return [regions]int{0, 1, 1, 2}[r] }

// isImage reports whether the region's layers are shared by unrelated machines.
func (r region) isImage() bool { return r == imageRegion || r == modulesRegion }

// regionPages returns the size of each region that an export lists.
func (i Info) regionPages() (pages []int) {
	sizes := i.sizes()
	for r := memoryRegion; r < regions && r.space() < len(sizes); r++ {
		pages = append(pages, int(sizes[r.space()]/pageSize))
	}
	return pages
}

// windowSizes depends on nothing but a page's number, so all snapshots are cut at the
// same places. Windows grow with the offset, so that a large VM has few enough.
var windowSizes = []struct{ below, pages int }{
	{16 * mibPages, mibPages},
	{128 * mibPages, 2 * mibPages},
	{512 * mibPages, 4 * mibPages},
	{2 << 10 * mibPages, 8 * mibPages},
	{8 << 10 * mibPages, 16 * mibPages},
	{32 << 10 * mibPages, 64 * mibPages},
}

// windowAt returns the window that holds a page.
func windowAt(page int) dirtylog.Run {
	pages := maxWindowPages
	for _, size := range windowSizes {
		if page < size.below {
			pages = size.pages
			break
		}
	}
	return dirtylog.Run{First: page / pages * pages, Count: pages}
}

// A chunk is the pages that a snapshot maps in one window of a region. Its bytes
// depend on those pages alone, and not on the layers that hold them.
type chunk struct {
	region  region
	window  dirtylog.Run
	extents []span[*layer] // within the window
}

func (r region) header() []byte {
	return binary.LittleEndian.AppendUint64([]byte(chunkMagic), uint64(r))
}

// write writes a header, and then each page that is not zero after its number.
func (c chunk) write(ctx context.Context, w io.Writer) error {
	if _, err := w.Write(c.region.header()); err != nil {
		return err
	}
	for _, e := range c.extents {
		err := e.value.walkRun(ctx, e.Run, func(first int, data []byte) error { return writeRecords(w, first, data) })
		if err != nil {
			return err
		}
	}
	return nil
}

func writeRecords(w io.Writer, first int, data []byte) error {
	var number [numberBytes]byte
	for i := range len(data) / pageSize {
		binary.LittleEndian.PutUint64(number[:], uint64(first+i))
		if _, err := w.Write(number[:]); err != nil {
			return err
		}
		if _, err := w.Write(data[i*pageSize:][:pageSize]); err != nil {
			return err
		}
	}
	return nil
}

func (c chunk) hash(ctx context.Context) (Part, error) {
	digest, size := sha256.New(), new(byteCount)
	err := c.write(ctx, io.MultiWriter(digest, size))
	return Part{Digest: hex.EncodeToString(digest.Sum(nil)), Bytes: int64(*size)}, err
}

type byteCount int64

func (n *byteCount) Write(p []byte) (int, error) {
	*n += byteCount(len(p))
	return len(p), nil
}

// key is equal for chunks that have the same pages of the same files. It reads no page.
func (c chunk) key() (string, error) {
	key, seen := []byte{byte(c.region)}, map[*layer]uint64{}
	for _, e := range c.extents {
		if seen[e.value] == 0 {
			version, err := e.value.version()
			if err != nil {
				return "", err
			}
			key, seen[e.value] = appendBytes(key, []byte(version)), uint64(len(seen)+1)
		}
	}
	return digestOf(appendSpans(append(key, 0), c.extents, func(l *layer) uint64 { return seen[l] })), nil
}

// version names l's present file. The id would not do: once a layer has been
// collected, a worker may give its id to another.
func (l *layer) version() (version string, err error) {
	err = l.use(func(f *layerFile) error {
		now, err := stampOf(f.File)
		version = fmt.Sprint(l.id, now)
		return err
	})
	return version, err
}

// endOfChunk is a chunkReader's page once it has no more.
const endOfChunk = math.MaxInt

// A chunkReader steps through the pages of a chunk from another store.
type chunkReader struct {
	in   *bufio.Reader // ends with the chunk
	left int64         // pages

	page int
	data []byte // valid until the next step
}

// start reads the header and steps to the first page.
func (c *chunkReader) start(r region) error {
	header := make([]byte, chunkHeaderBytes)
	if err := readWhole(c.in, header); err != nil {
		return err
	}
	if string(header) != string(r.header()) {
		return errMalformed
	}
	c.page = -1
	return c.step()
}

func (c *chunkReader) step() error {
	if c.left == 0 {
		c.page = endOfChunk
		return nil
	}
	record, err := c.in.Peek(recordBytes)
	if err != nil {
		return truncated(err)
	}
	_, _ = c.in.Discard(recordBytes) // it has been buffered
	number := binary.LittleEndian.Uint64(record)
	if number >= maxPages || int(number) <= c.page || isZero(record[numberBytes:]) {
		return errMalformed
	}
	c.page, c.data, c.left = int(number), record[numberBytes:], c.left-1
	return nil
}

// each visits the pages of r, and fails if the chunk has an unvisited page before r.
func (c *chunkReader) each(r dirtylog.Run, visit func(page int, data []byte) error) error {
	if c.page < r.First {
		return errMalformed
	}
	for c.page < r.End() {
		if err := visit(c.page, c.data); err != nil {
			return err
		}
		if err := c.step(); err != nil {
			return err
		}
	}
	return nil
}
