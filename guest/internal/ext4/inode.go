package ext4

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	rootInode  = 2
	firstInode = 11 // those below are reserved

	inodeSize      = 256
	inodeExtraSize = 32 // of the fields after the first 128 bytes
	bodySize       = 60 // i_block: an extent tree's root, a short link or a device number

	extentsFlag = 0x80000
)

var le = binary.LittleEndian

var zeros [blockSize]byte

// complete writes whatever a node needs besides its inode and file data.
func (n *node) complete(d *disk) (err error) {
	switch {
	case n.isDir():
		listing := n.listing()
		n.size = int64(len(listing))
		n.extents, err = d.store(bytes.NewReader(listing), n.size)
	case n.kind() == unix.S_IFLNK && n.hasExtents():
		n.extents, err = d.store(strings.NewReader(n.target), n.size)
	case n.kind() == unix.S_IFLNK:
		copy(n.body[:], n.target)
	case n.kind() == unix.S_IFCHR || n.kind() == unix.S_IFBLK:
		le.PutUint32(n.body[4:], n.minor&0xff|n.major<<8|n.minor&^0xff<<12)
	}
	if err == nil && n.hasExtents() {
		err = n.writeExtentTree(d)
	}
	if err != nil {
		return err
	}
	return n.writeXattrBlock(d)
}

func (n *node) hasExtents() bool {
	return n.isDir() || n.kind() == unix.S_IFREG || len(n.target) >= bodySize
}

var fileTypes = map[uint16]byte{
	unix.S_IFREG: 1, unix.S_IFDIR: 2, unix.S_IFCHR: 3, unix.S_IFBLK: 4, unix.S_IFIFO: 5, unix.S_IFLNK: 7,
}

// listing returns a directory's blocks, in the linear format.
func (n *node) listing() []byte {
	var data []byte
	var last int
	// No entry spans blocks: the last one in each is stretched to its end.
	fillBlock := func() {
		data = append(data, zeros[:-len(data)&(blockSize-1)]...)
		le.PutUint16(data[last+4:], uint16(len(data)-last))
	}
	add := func(name string, inode uint32, kind uint16) {
		size := 8 + ceil(len(name), 4)*4
		if len(data)%blockSize+size > blockSize {
			fillBlock()
		}
		last = len(data)
		data = le.AppendUint16(le.AppendUint32(data, inode), uint16(size))
		data = append(append(data, byte(len(name)), fileTypes[kind]), name...)
		data = append(data, zeros[:-len(name)&3]...)
	}
	add(".", n.inode, unix.S_IFDIR)
	add("..", n.parent, unix.S_IFDIR)
	for _, name := range n.names() {
		add(name, n.children[name].inode, n.children[name].kind())
	}
	fillBlock()
	return data
}

// A record is one entry of an extent tree. Leaves and indexes both begin with
// the first logical block that they cover.
type record [3]uint32

const recordSize = 12

// writeExtentTree builds the tree from the leaves up, until the rest fits in
// the inode. Its blocks join n.extents, which then lists all that n occupies.
func (n *node) writeExtentTree(d *disk) error {
	var level []record
	for _, e := range n.extents {
		level = append(level, record{e.logical, e.count, e.start})
	}
	var depth uint16
	for ; len(level) > bodySize/recordSize-1; depth++ {
		var above []record
		for records := range slices.Chunk(level, blockSize/recordSize-1) {
			block, data := d.allocate(1), make([]byte, blockSize)
			putRecords(data, depth, records)
			if err := d.write(block, data); err != nil {
				return err
			}
			n.extents = append(n.extents, extent{start: block, count: 1})
			above = append(above, record{records[0][0], block, 0})
		}
		level = above
	}
	putRecords(n.body[:], depth, level)
	return nil
}

func putRecords(p []byte, depth uint16, records []record) {
	le.PutUint16(p[0:], 0xf30a)                      // eh_magic
	le.PutUint16(p[2:], uint16(len(records)))        // eh_entries
	le.PutUint16(p[4:], uint16(len(p)/recordSize-1)) // eh_max
	le.PutUint16(p[6:], depth)                       // eh_depth
	for i, r := range records {
		for j, word := range r {
			le.PutUint32(p[(i+1)*recordSize+4*j:], word)
		}
	}
}

// putInode encodes struct ext4_inode.
func (n *node) putInode(p []byte) {
	var blocks uint32
	for _, e := range n.extents {
		blocks += e.count
	}
	links := n.links
	if links > maxLinks {
		links = 1 // a directory with too many subdirectories to count
	}
	le.PutUint16(p[0x00:], n.mode)
	le.PutUint16(p[0x02:], uint16(n.uid))
	le.PutUint32(p[0x04:], uint32(n.size))
	le.PutUint16(p[0x18:], uint16(n.gid))
	le.PutUint16(p[0x1a:], uint16(links))
	le.PutUint32(p[0x1c:], blocks*(blockSize/512))
	if n.hasExtents() {
		le.PutUint32(p[0x20:], extentsFlag)
	}
	copy(p[0x28:], n.body[:])
	le.PutUint32(p[0x6c:], uint32(n.size>>32))
	le.PutUint16(p[0x78:], uint16(n.uid>>16))
	le.PutUint16(p[0x7a:], uint16(n.gid>>16))
	le.PutUint16(p[0x80:], inodeExtraSize)

	// The times of access, change, modification and birth are all the same.
	seconds, extra := encodeTime(n.mtime)
	for _, at := range [][2]int{{0x08, 0x8c}, {0x0c, 0x84}, {0x10, 0x88}, {0x90, 0x94}} {
		le.PutUint32(p[at[0]:], seconds)
		le.PutUint32(p[at[1]:], extra)
	}
	le.PutUint32(p[0x68:], n.xattrBlock)
	if rest := p[inodeSize-xattrInInode : inodeSize]; len(n.xattrs) > 0 {
		le.PutUint32(rest, xattrMagic)
		putXattrs(rest[4:], 0, n.xattrs)
	}
}

// encodeTime clamps t to the years 1901 to 2446, which ext4 spans with signed
// seconds and two more bits beside the nanoseconds.
func encodeTime(t time.Time) (seconds, extra uint32) {
	s := min(max(t.Unix(), math.MinInt32), math.MaxInt32+3<<32)
	return uint32(s), uint32((s-int64(int32(s)))>>32) | uint32(t.Nanosecond())<<2
}
