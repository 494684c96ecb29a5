package tarball

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/ramify-vmm/ramify/guest/internal/sparse"
)

// A sparse file travels in GNU tar's PAX format 0.1: a record lists the offset and length of
// each extent, and the entry holds only their data. archive/tar reads that, with zeros for
// the holes, so an agent that knows nothing of holes still gets the right contents.
const (
	sizeRecord  = "GNU.sparse.size"
	countRecord = "GNU.sparse.numblocks"
	mapRecord   = "GNU.sparse.map"
	// majorRecord marks format 1.0, whose list archive/tar keeps to itself.
	majorRecord = "GNU.sparse.major"
	minorRecord = "GNU.sparse.minor"
)

func padding(size int64) []byte { return make([]byte, -size&511) }

func dataBytes(extents []sparse.Extent) (n int64) {
	for _, e := range extents {
		n += e.End - e.Start
	}
	return n
}

// addSparse writes an entry past p.archive, which cannot write sparse ones.
func (p *packer) addSparse(header *tar.Header, f *os.File, extents []sparse.Extent) error {
	var list []byte
	for _, e := range extents {
		list = fmt.Appendf(list, "%d,%d,", e.Start, e.End-e.Start)
	}
	// GNU tar ends the file where the last extent ends, and wants the count before the list.
	list = fmt.Appendf(list, "%d,0", header.Size)
	records := [][2]string{{sizeRecord, fmt.Sprint(header.Size)}, {countRecord, fmt.Sprint(len(extents) + 1)}, {mapRecord, string(list)}}
	header.Size = dataBytes(extents)
	encoded, err := encodeHeader(header, records)
	if err := errors.Join(err, p.archive.Flush()); err != nil {
		return err
	}
	if _, err := io.WriteString(p.out, encoded); err != nil {
		return err
	}
	if err := p.copy(p.out, sparse.Data(f, extents), header.Size, f.Name()); err != nil {
		return err
	}
	_, err = p.out.Write(padding(header.Size))
	return err
}

// encodeHeader adds PAX records in their order. archive/tar sorts records and drops GNU's,
// so it is given other keys of the same lengths, which no file's name can foresee.
func encodeHeader(header *tar.Header, records [][2]string) (string, error) {
	header.PAXRecords = map[string]string{}
	var swaps []string
	for i, record := range records {
		key := (strconv.Itoa(i) + rand.Text())[:len(record[0])]
		header.PAXRecords[key], swaps = record[1], append(swaps, key, record[0])
	}
	var encoded bytes.Buffer
	err := tar.NewWriter(&encoded).WriteHeader(header)
	return strings.NewReplacer(swaps...).Replace(encoded.String()), err
}

// fill writes the contents of the current entry to the empty file f.
func (u *unpacker) fill(ctx context.Context, f *os.File, header *tar.Header) error {
	switch list := header.PAXRecords[mapRecord]; {
	case header.Typeflag == tar.TypeGNUSparse || header.PAXRecords[majorRecord] != "":
		return sparse.Write(f, header.Size, []sparse.Extent{{End: header.Size}}, interruptible{ctx, u.archive})
	case list != "":
		// u.archive would spell out each hole, which takes minutes for a terabyte. It reads
		// nothing ahead, so the data can be taken from under it, and a new one go on from there.
		extents, err := parseExtents(list, header.Size)
		if err == nil {
			err = sparse.Write(f, header.Size, extents, u.in)
		}
		if err == nil {
			_, err = io.ReadFull(u.in, padding(dataBytes(extents)))
		}
		u.archive = tar.NewReader(u.in)
		return err
	}
	_, err := io.CopyBuffer(struct{ io.Writer }{f}, u.archive, u.buf)
	return err
}

// An interruptible reader ends with its context. Reading a hole never waits for the sender,
// whose end would else be the only way to stop.
type interruptible struct {
	ctx context.Context
	io.Reader
}

func (r interruptible) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.Reader.Read(p)
}

func parseExtents(list string, size int64) (extents []sparse.Extent, _ error) {
	var end int64
	for numbers := strings.Split(list, ","); len(numbers) >= 2; numbers = numbers[2:] {
		start, startErr := strconv.ParseInt(numbers[0], 10, 64)
		length, lengthErr := strconv.ParseInt(numbers[1], 10, 64)
		if startErr != nil || lengthErr != nil || start < end || length < 0 || length > size-start {
			return nil, errors.New("the list of a sparse file's extents is malformed")
		}
		end = start + length
		extents = append(extents, sparse.Extent{Start: start, End: end})
	}
	return extents, nil
}
