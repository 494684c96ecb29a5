package filetree

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
)

const bufferSize = 32 << 10

var errMalformed = errors.New("the stream of files is malformed")

// A Writer writes a stream of entries. Each is "MODE UID GID SIZE MODIFIED STAMP PATH" and a zero byte,
// with the mode in octal and the stamp in hexadecimal. A link's target follows, and in some streams
// a regular file's contents or their digest. One more zero byte ends the stream.
type Writer struct{ *bufio.Writer }

// NewWriter returns a writer that buffers until it is closed.
func NewWriter(w io.Writer) Writer { return Writer{bufio.NewWriterSize(w, bufferSize)} }

// Add writes an entry.
func (w Writer) Add(e Entry) error {
	b := append(strconv.AppendUint(w.AvailableBuffer(), uint64(e.Mode), 8), ' ')
	for _, n := range [...]int64{int64(e.UID), int64(e.GID), e.Size, e.Modified} {
		b = append(strconv.AppendInt(b, n, 10), ' ')
	}
	b = append(strconv.AppendUint(b, e.SettledStamp(), 16), ' ')
	_, err := w.Write(append(append(append(b, e.Path...), 0), e.Target...))
	return err
}

// Close ends the stream.
func (w Writer) Close() error {
	_ = w.WriteByte(0) // Flush reports it
	return w.Flush()
}

// A Reader reads what a [Writer] wrote, and does not trust it.
type Reader struct {
	in   *bufio.Reader
	last Entry
}

// NewReader returns a reader that may read ahead.
func NewReader(r io.Reader) *Reader { return &Reader{in: bufio.NewReaderSize(r, bufferSize)} }

// Read reads what follows a regular file's entry. It never returns [io.EOF], since the stream has an end of its own.
func (r *Reader) Read(p []byte) (int, error) {
	n, err := r.in.Read(p)
	return n, cutShort(err)
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// Next returns the next entry, whose path has no way to leave its directory, or [io.EOF].
func (r *Reader) Next() (e Entry, _ error) {
	line, err := r.in.ReadSlice(0)
	switch {
	case errors.Is(err, bufio.ErrBufferFull):
		return e, errMalformed
	case err != nil:
		return e, cutShort(err)
	case len(line) == 1:
		return e, io.EOF
	}
	rest, bad := line[:len(line)-1], false
	field := func() (text []byte) {
		text, rest, _ = bytes.Cut(rest, []byte{' '})
		return text
	}
	unsigned := func(base, bits int) uint64 {
		n, err := strconv.ParseUint(string(field()), base, bits)
		bad = bad || err != nil
		return n
	}
	e.Mode, e.UID, e.GID, e.Size = uint32(unsigned(8, 16)), uint32(unsigned(10, 32)), uint32(unsigned(10, 32)), int64(unsigned(10, 63))
	e.Modified, err = strconv.ParseInt(string(field()), 10, 64)
	e.Stamp = unsigned(16, 64)
	if e.Path = string(rest); bad || err != nil || e.IsLink() && e.Size > MaxPath {
		return e, errMalformed
	}
	if e.IsLink() {
		target := make([]byte, e.Size)
		if _, err := io.ReadFull(r, target); err != nil {
			return e, err
		}
		e.Target = string(target)
	}
	return e, checkPath(e.Path)
}

// NextListed is [Reader.Next] for a listing, in which the paths ascend and each lies in a directory that was listed.
func (r *Reader) NextListed() (Entry, error) {
	e, err := r.Next()
	if err != nil {
		return e, err
	}
	dir, _ := Split(e.Path)
	inListedDir := dir == "" || IsBelow(r.last.Path, dir) || dir == r.last.Path && r.last.IsDir()
	if !inListedDir || Compare(r.last.Path, e.Path) >= 0 || e.Type() == Absent {
		return e, fmt.Errorf("%w: %s is out of place", errMalformed, Quote(e.Path))
	}
	r.last = e
	return e, nil
}

// NextAt is [Reader.Next] for the response to a request for a path, which must have kept its type since it was listed.
func (r *Reader) NextAt(listed Entry) (Entry, error) {
	e, err := r.Next()
	switch {
	case err != nil:
		return e, cutShort(err)
	case e.Path != listed.Path:
		return e, fmt.Errorf("%w: %s came in place of %s", errMalformed, Quote(e.Path), Quote(listed.Path))
	case e.Type() != listed.Type():
		return e, Changed(e.Path)
	}
	return e, nil
}

// End reads the end of the stream, and then that of its source.
func (r *Reader) End() error {
	if _, err := r.Next(); !errors.Is(err, io.EOF) {
		return cmp.Or(err, errMalformed)
	}
	if _, err := r.in.ReadByte(); !errors.Is(err, io.EOF) {
		return cmp.Or(err, errMalformed)
	}
	return nil
}

// ErrChanged matches the error for a file that is no longer as it was listed.
var ErrChanged = errors.New("changed while the command ran; try again")

// Changed returns that error.
func Changed(path string) error { return fmt.Errorf("%s %w", Quote(path), ErrChanged) }

// maxRequest is the size of the longest list of paths that one request may ask for.
const maxRequest = 1 << 20

// Request returns the list that asks for the first n of the entries, which is as many as fit.
func Request(entries []Entry) (list io.Reader, n int) {
	var b bytes.Buffer
	for ; n < len(entries) && b.Len()+len(entries[n].Path) < maxRequest; n++ {
		b.WriteString(entries[n].Path)
		b.WriteByte(0)
	}
	return &b, n
}
