package devices

import (
	"bytes"
	"errors"
	"math"
	"testing"
)

func (f *fakeDisk) Zero(at, length int64) error {
	_, err := f.move(f.data[at:at+length], make([]byte, length))
	return err
}

func zeroRange(sector uint64, count, flags uint32) []byte {
	return le.AppendUint32(le.AppendUint32(le.AppendUint64(nil, sector), count), flags)
}

func TestBlockZeroesExactlyTheSectorsOfAGoodRequest(t *testing.T) {
	const sectors = 16
	for name, c := range map[string]struct {
		kind   uint32
		body   []byte
		status byte
	}{
		"a discard":                  {blockDiscard, zeroRange(3, 2, 0), blockOK},
		"zeroes":                     {blockWriteZeroes, zeroRange(3, 2, 0), blockOK},
		"zeroes that may be a hole":  {blockWriteZeroes, zeroRange(3, 2, zeroMayUnmap), blockOK},
		"a discard with a flag":      {blockDiscard, zeroRange(3, 2, zeroMayUnmap), blockUnsupported},
		"an unknown flag":            {blockWriteZeroes, zeroRange(3, 2, 2), blockUnsupported},
		"past the end":               {blockDiscard, zeroRange(sectors-1, 2, 0), blockIOError},
		"a sector that wraps around": {blockDiscard, zeroRange(math.MaxUint64, 2, 0), blockIOError},
		"half a range":               {blockDiscard, zeroRange(3, 2, 0)[:8], blockIOError},
		"two ranges":                 {blockDiscard, bytes.Repeat(zeroRange(3, 2, 0), 2), blockIOError},
	} {
		b, r, disk := pausedBlock(t, sectors*sectorSize)
		want := bytes.Clone(disk.data)
		if c.status == blockOK {
			clear(want[3*sectorSize : 5*sectorSize])
		}
		b.Resume()
		status, _ := r.request(c.kind, 0, r.give(c.body))
		equal(t, name, status, c.status)
		sameBytes(t, name, disk.data, want)
	}
}

func TestBlockReportsAFailedDiscard(t *testing.T) {
	b, r, disk := pausedBlock(t, page)
	disk.before = func() error { return errors.New("no space") }
	b.Resume()
	status, _ := r.request(blockDiscard, 0, r.give(zeroRange(0, 1, 0)))
	equal(t, "status", status, blockIOError)
	equal(t, "the most sectors of a discard and of zeroes", [2]uint32{r.get(regConfig + 36), r.get(regConfig + 48)}, [2]uint32{1 << 21, 1 << 21})
}
