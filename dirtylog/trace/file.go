package trace

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strconv"
)

const (
	// The first line is magic, version and a brace.
	magic   = `{"format":"ramify-dirty-trace","version":`
	version = 1

	// Each later line ends with a seal.
	sealFormat = `,"crc":"%08x"}`
	sealSize   = len(`,"crc":"01234567"}`)

	// maxColons bounds the keys of a line before any is decoded.
	maxColons = 1 << 17
)

// The ways in which a file can fail to be a whole trace.
var (
	ErrForeign = errors.New("it is not a trace that this ramify can read")
	ErrDamaged = errors.New("the trace is damaged")
	ErrCut     = errors.New("the trace is cut short")
)

// A Writer writes a trace, with one Write to its destination for each record.
type Writer struct {
	w       io.Writer
	checker checker
	crc     uint32
}

// NewWriter returns a writer that has written nothing yet.
func NewWriter(w io.Writer) *Writer { return &Writer{w: w} }

// Write refuses a record that [Read] would.
func (w *Writer) Write(r Record) error {
	if err := w.checker.check(r); err != nil {
		return fmt.Errorf("writing a trace: %w", err)
	}
	line, err := json.Marshal(r)
	if err != nil {
		return fmt.Errorf("writing a trace: %w", err)
	}
	if len(line)+sealSize > maxLine {
		return fmt.Errorf("writing a trace: a record is larger than %d MiB; try a shorter interval", maxLine>>20)
	}
	line = line[:len(line)-len("}")]
	w.crc = crc32.Update(w.crc, crc32.IEEETable, line)
	line = fmt.Appendf(line, sealFormat+"\n", w.crc)
	if r.Start != nil {
		line = fmt.Appendf(nil, "%s%d}\n%s", magic, version, line)
	}
	_, err = w.w.Write(line)
	return err
}

// Read calls use with each record as it arrives. The file is untrusted: use sees
// only records that are intact, in order and within the limits. Read returns nil
// only for a whole trace.
func Read(r io.Reader, use func(Record) error) error {
	in := bufio.NewReader(r)
	if err := readVersion(in); err != nil {
		return err
	}
	var d decoder
	for number := 2; ; number++ {
		line, err := readLine(in)
		switch {
		case errors.Is(err, io.EOF) && len(line) == 0 && d.ended:
			return nil
		case err != nil && !errors.Is(err, io.EOF):
			return err
		}
		record, fault := d.decode(line)
		switch {
		case fault != nil && err != nil && !d.ended:
			return fmt.Errorf("%w: it has no end after line %d", ErrCut, number-1)
		case fault != nil:
			return fmt.Errorf("%w at line %d: %w", ErrDamaged, number, fault)
		}
		if err := use(record); err != nil {
			return err
		}
	}
}

func readVersion(in *bufio.Reader) error {
	line, err := in.ReadSlice('\n')
	rest, ours := bytes.CutPrefix(bytes.TrimPrefix(line, []byte("\uFEFF")), []byte(magic))
	switch {
	case errors.Is(err, io.EOF) && (ours || bytes.HasPrefix([]byte(magic), line)):
		return fmt.Errorf("%w: it has %d bytes", ErrCut, len(line))
	case err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull):
		return err
	}
	number, closed := bytes.CutSuffix(bytes.TrimSpace(rest), []byte("}"))
	switch n, err := strconv.Atoi(string(number)); {
	case !ours || !closed || err != nil:
		return fmt.Errorf("%w; `ramify dirty VM --record FILE` makes one", ErrForeign)
	case n != version:
		return fmt.Errorf("%w: it has version %d, not %d; use the ramify that recorded it", ErrForeign, n, version)
	}
	return nil
}

// readLine gives up on a line once it is past the limit.
func readLine(in *bufio.Reader) (line []byte, _ error) {
	for len(line) <= maxLine {
		piece, err := in.ReadSlice('\n')
		if line = append(line, piece...); !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
	return line, nil
}

type decoder struct {
	checker
	crc uint32
}

func (d *decoder) decode(line []byte) (r Record, _ error) {
	if len(line) > maxLine || bytes.Count(line, []byte(":")) > maxColons {
		return r, fmt.Errorf("it is longer than %d MiB, or has too many fields", maxLine>>20)
	}
	line = bytes.TrimRight(line, "\r\n")
	body := line[:max(0, len(line)-sealSize)]
	d.crc = crc32.Update(d.crc, crc32.IEEETable, body)
	if string(line[len(body):]) != fmt.Sprintf(sealFormat, d.crc) {
		return r, errors.New("the checksum is wrong, so this line was changed or one before it is missing")
	}
	if err := json.Unmarshal(line, &r); err != nil {
		return r, err
	}
	return r, d.check(r)
}
