package snapshot

import (
	"encoding/binary"
	"errors"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// maxRuns bounds the runs of a manifest, and those of its layers together. A run
// may take three bytes in a file, and takes 24 in memory.
const maxRuns = 1 << 24

var errMalformed = errors.New("its contents are malformed")

// appendSpans writes the number of spans, then for each the gap since the one
// before it, its length and its value, all as varints.
func appendSpans[T comparable](out []byte, list []span[T], encode func(T) uint64) []byte {
	out = binary.AppendUvarint(out, uint64(len(list)))
	end := 0
	for _, s := range list {
		out = binary.AppendUvarint(out, uint64(s.First-end))
		out = binary.AppendUvarint(out, uint64(s.Count))
		out = binary.AppendUvarint(out, encode(s.value))
		end = s.End()
	}
	return out
}

func appendBytes(out, data []byte) []byte {
	return append(binary.AppendUvarint(out, uint64(len(data))), data...)
}

// A decoder reads untrusted bytes. After a fault it returns zeros and stays bad.
type decoder struct {
	data []byte
	runs int // in all lists so far
	bad  bool
}

func (d *decoder) number(limit uint64) uint64 {
	value, n := binary.Uvarint(d.data)
	if d.bad || n <= 0 || value > limit {
		d.bad = true
		return 0
	}
	d.data = d.data[n:]
	return value
}

func (d *decoder) bytes() []byte {
	n := d.number(uint64(len(d.data)))
	if n > uint64(len(d.data)) {
		d.bad = true
		return nil
	}
	out := d.data[:n:n]
	d.data = d.data[n:]
	return out
}

// spans reads a list that lies below pages, with values from 1 to maxValue.
func (d *decoder) spans(pages int, maxValue uint64) []span[uint64] {
	const leastBytes = 3
	list := make([]span[uint64], d.number(uint64(min(len(d.data)/leastBytes, pages, maxRuns-d.runs))))
	d.runs += len(list)
	end := 0
	for i := range list {
		first := end + int(d.number(uint64(pages-end)))
		count := int(d.number(uint64(pages - first)))
		list[i] = span[uint64]{dirtylog.Run{First: first, Count: count}, d.number(maxValue)}
		if count == 0 || list[i].value == 0 {
			d.bad = true
			return nil
		}
		end = first + count
	}
	return list
}

func (d *decoder) finish() error {
	if d.bad || len(d.data) > 0 {
		return errMalformed
	}
	return nil
}
