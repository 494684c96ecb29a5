package devices

// Discarding and zeroing sectors of the block device (virtio 5.2.6). Both leave zeros.
const (
	blockFeatureDiscard     = 1 << 13
	blockFeatureWriteZeroes = 1 << 14

	blockDiscard     = 11
	blockWriteZeroes = 13

	zeroRangeSize = 16
	zeroMayUnmap  = 1 // the only flag, which a discard must not have

	// A request has one range, of up to 1 GiB, which keeps Pause short.
	maxZeroSectors = 1 << 30 / sectorSize
	// Less than a page of the disk frees nothing.
	zeroAlignment = 4096 / sectorSize

	zeroLimitsOffset = 36 // in the configuration space
)

// withZeroLimits extends the start of the configuration space (virtio 5.2.4).
func withZeroLimits(config []byte) []byte {
	config = append(config, make([]byte, zeroLimitsOffset-len(config))...)
	for _, field := range [...]uint32{maxZeroSectors, 1, zeroAlignment, maxZeroSectors, 1, zeroMayUnmap} {
		config = le.AppendUint32(config, field)
	}
	return config
}

func (b *Block) zero(c *chain, kind uint32) (status uint8, err error) {
	if c.readable.size != blockHeaderSize+zeroRangeSize {
		return blockIOError, nil
	}
	var raw [zeroRangeSize]byte
	if err := c.readable.readAt(raw[:], blockHeaderSize); err != nil {
		return 0, err
	}
	sector, count, flags := le.Uint64(raw[:]), uint64(le.Uint32(raw[8:])), le.Uint32(raw[12:])
	if flags != 0 && (kind == blockDiscard || flags != zeroMayUnmap) {
		return blockUnsupported, nil
	}
	if sectors := b.sectors(); count > maxZeroSectors || sector > sectors || count > sectors-sector {
		return blockIOError, nil
	}
	err = b.unlocked(&b.queue[0], func() {
		if !b.noteError(b.disk.Zero(int64(sector)*sectorSize, int64(count)*sectorSize)) {
			status = blockIOError
		}
	})
	return status, err
}
