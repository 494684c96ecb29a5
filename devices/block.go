package devices

import (
	"errors"
	"io"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// The block device (virtio 5.2).
const (
	blockDeviceID = 2

	blockFeatureSizeMax = 1 << 1
	blockFeatureSegMax  = 1 << 2

	blockRead  = 0
	blockWrite = 1
	blockGetID = 8

	blockOK          = 0
	blockIOError     = 1
	blockUnsupported = 2

	blockHeaderSize = 16
	blockIDSize     = 20
	sectorSize      = 512
)

const (
	blockID = "ramify"

	// Large requests save exits and interrupts; bounded ones keep Pause short.
	// The header and the status take a descriptor each.
	maxSegments     = maxChainLength - 2
	maxSegmentSize  = 8 << 10 // stored guests know 254 of 16 KiB, which still fit
	maxBlockRequest = maxSegments * maxSegmentSize

	// chunkSize is the most that one access to the disk moves.
	chunkSize = 256 << 10
)

// Disk is the storage behind a [Block]. Accesses are whole sectors of 512 bytes,
// lie within Size, and come one at a time. Size must not wait for I/O.
type Disk interface {
	io.ReaderAt
	// ReadCached fills the pieces in turn, if it can without waiting for I/O, and
	// reports whether it has. That spares a copy. It may always decline.
	ReadCached(pieces [][]byte, offset int64) bool
	// WritePieces writes the pieces one after another, and must not keep them.
	WritePieces(pieces [][]byte, offset int64) error
	// Zero makes a range zero, and may free its storage.
	Zero(offset, length int64) error
	// Flush returns a function that waits until all earlier writes are durable, or nil if
	// there is nothing to wait for. Flush itself must not wait.
	Flush() (wait func() error)
	Size() int64
}

// BlockState is the state of a [Block]. The disk's contents are not part of it.
type BlockState struct {
	Virtio VirtioState `json:"virtio"`
}

// Block is a virtio block device. The guest sees an error of the disk as an I/O
// error of that one request. It is a [Device].
type Block struct {
	transport
	disk Disk

	// staging, which belongs to the worker, keeps a slow disk from writing to
	// memory that the driver has taken back with a reset.
	staging []byte
	diskErr error  // of the request being served; it too belongs to the worker
	flush   *flush // guarded by mu

	retry func(error) (wait func())
}

// NewBlock returns a paused block device. The disk remains the caller's to close.
func NewBlock(mem *dirtylog.Memory, line Line, disk Disk) *Block {
	b := &Block{disk: disk}
	b.start(mem, line, model{
		name:      "block",
		id:        blockDeviceID,
		features:  blockFeatureSizeMax | blockFeatureSegMax | blockFeatureFlush | blockFeatureDiscard | blockFeatureWriteZeroes,
		queues:    1,
		queueSize: maxQueueSize,
		serve:     b.serveQueue,
		config:    b.geometry,
	})
	return b
}

// Save returns the state of the paused device.
func (b *Block) Save() BlockState {
	b.mu.Lock()
	defer b.mu.Unlock()
	return BlockState{Virtio: b.save()}
}

// Restore loads a state into the paused device and sets the line to match.
func (b *Block) Restore(state BlockState) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.restore(state.Virtio)
}

func (b *Block) sectors() uint64 { return uint64(b.disk.Size()) / sectorSize }

func (b *Block) geometry() []byte {
	config := le.AppendUint64(nil, b.sectors())
	config = le.AppendUint32(config, maxSegmentSize)
	return withZeroLimits(le.AppendUint32(config, maxSegments))
}

func (b *Block) serveQueue() error {
	if err := b.drain(&b.queue[0], func() bool { return !b.flushing() }, b.handle); !errors.Is(err, errPending) {
		return err
	}
	return nil
}

func (b *Block) handle(c *chain) (written int, err error) {
	var header [blockHeaderSize]byte
	if err := c.readable.readAt(header[:], 0); err != nil {
		return 0, err
	}
	if c.writable.size == 0 {
		return 0, errors.New("a request has no room for its status")
	}
	kind, sector := le.Uint32(header[:]), le.Uint64(header[8:])
	room := c.writable.size - 1

	if status, waited := b.finishFlush(); waited {
		return 1, c.writable.writeAt([]byte{status}, room)
	}
	status := uint8(blockUnsupported)
	b.diskErr = nil
	switch kind {
	case blockFlush:
		status = blockOK
	case blockRead:
		written = room
		status, err = b.transfer(c, sector, room, b.readChunk)
	case blockWrite:
		status, err = b.transfer(c, sector, c.readable.size-blockHeaderSize, b.writeChunk)
	case blockDiscard, blockWriteZeroes:
		status, err = b.zero(c, kind)
	case blockGetID:
		var id [blockIDSize]byte
		copy(id[:], blockID)
		written = min(room, blockIDSize)
		status, err = blockOK, c.writable.writeAt(id[:written], 0)
	}
	if err == nil && status == blockOK && b.needsFlush(kind) {
		err = b.startWait(b.disk.Flush())
	} else if err == nil {
		err = b.startRetry()
	}
	if err != nil {
		return 0, err
	}
	if status != blockOK {
		written = 0
	}
	return written + 1, c.writable.writeAt([]byte{status}, room)
}

// mover moves size bytes between a request, at offset, and the disk, at position.
// It reports whether the disk did its part.
type mover func(c *chain, offset, size int, position int64) (ok bool, err error)

func (b *Block) transfer(c *chain, sector uint64, size int, move mover) (status uint8, err error) {
	sectors := b.sectors()
	if size > maxBlockRequest || size%sectorSize != 0 || sector > sectors || uint64(size/sectorSize) > sectors-sector {
		return blockIOError, nil
	}
	for offset := 0; offset < size; offset += chunkSize {
		if ok, err := move(c, offset, min(chunkSize, size-offset), int64(sector)*sectorSize+int64(offset)); !ok || err != nil {
			return blockIOError, err
		}
	}
	return blockOK, nil
}

func (b *Block) readChunk(c *chain, offset, size int, position int64) (ok bool, err error) {
	err = c.writable.Fill(offset, size, func(pieces [][]byte) error {
		ok = b.disk.ReadCached(pieces, position)
		return nil
	})
	if ok || err != nil {
		return ok, err
	}
	if b.staging == nil {
		b.staging = make([]byte, chunkSize)
	}
	err = b.unlocked(&b.queue[0], func() {
		n, err := b.disk.ReadAt(b.staging[:size], position)
		ok = n == size && errors.Is(err, io.EOF) || b.noteError(err) && n == size
	})
	if !ok || err != nil {
		return ok, err
	}
	return true, c.writable.writeAt(b.staging[:size], offset)
}

func (b *Block) writeChunk(c *chain, offset, size int, position int64) (ok bool, err error) {
	err = b.unlocked(&b.queue[0], func() {
		ok = b.noteError(c.readable.Peek(blockHeaderSize+offset, size, func(pieces [][]byte) error { return b.disk.WritePieces(pieces, position) }))
	})
	return ok, err
}
