package ext4

import (
	"archive/tar"
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Extended attributes lie at the end of their inode if they fit, and otherwise in one block.
const (
	xattrMagic     = 0xea020000
	xattrInInode   = inodeSize - 128 - inodeExtraSize
	xattrHeader    = 32 // of a block; in an inode there is only the magic
	xattrEnd       = 4  // zeros, after the last entry
	xattrRoom      = blockSize - xattrHeader - xattrEnd
	xattrEntry     = 16 // without its name
	xattrPAXPrefix = "SCHILY.xattr."
)

// xattrPrefixes has the start of the names with each index. A guest could not read any others.
var xattrPrefixes = [...]string{1: "user.", 2: "system.posix_acl_access", 3: "system.posix_acl_default", 4: "trusted.", 6: "security."}

type xattr struct {
	index       byte
	name, value string
}

// xattrsOf returns an entry's attributes in the order that a block needs, and the room that they take.
func xattrsOf(h *tar.Header) (attrs []xattr, size int, _ error) {
	for key, value := range h.PAXRecords {
		full, ok := strings.CutPrefix(key, xattrPAXPrefix)
		index := slices.IndexFunc(xattrPrefixes[:], func(prefix string) bool { return prefix != "" && strings.HasPrefix(full, prefix) })
		// Those of overlayfs describe the host that the layer was made on.
		if !ok || index < 0 || strings.HasPrefix(full, "trusted.overlay.") {
			continue
		}
		a := xattr{byte(index), strings.Clone(full[len(xattrPrefixes[index]):]), strings.Clone(value)}
		if strings.HasPrefix(full, "system.") {
			a.value = compactACL(value)
		}
		if size += xattrEntry + padded(a.name) + padded(a.value); len(full) > maxName || size > xattrRoom {
			return nil, 0, fmt.Errorf("a file's extended attributes may take %d bytes, and the name of each %d", xattrRoom, maxName)
		}
		attrs = append(attrs, a)
	}
	slices.SortFunc(attrs, func(a, b xattr) int {
		return cmp.Or(cmp.Compare(a.index, b.index), cmp.Compare(len(a.name), len(b.name)), cmp.Compare(a.name, b.name))
	})
	return attrs, size, nil
}

func padded(s string) int { return ceil(len(s), 4) * 4 }

// compactACL turns the form of getxattr(2) into ext4's, where only named users and groups have an id.
func compactACL(value string) string {
	const header, entrySize, namedUser, namedGroup, version = 4, 8, 0x02, 0x08, 1
	out := le.AppendUint32(nil, version)
	for rest := value[min(header, len(value)):]; len(rest) >= entrySize; rest = rest[entrySize:] {
		size := entrySize / 2
		if rest[0] == namedUser || rest[0] == namedGroup {
			size = entrySize
		}
		out = append(out, rest[:size]...)
	}
	return string(out)
}

// putXattrs writes the entries from start on, and their values from the end of p backwards.
func putXattrs(p []byte, start int, attrs []xattr) {
	end := len(p)
	for _, a := range attrs {
		end -= padded(a.value)
		copy(p[end:], a.value)
		var hash uint32
		for _, c := range []byte(a.name) {
			hash = hash<<5 ^ hash>>27 ^ uint32(c)
		}
		for word := range slices.Chunk(p[end:end+padded(a.value)], 4) {
			hash = hash<<16 ^ hash>>16 ^ le.Uint32(word)
		}
		e := p[start:]
		e[0], e[1] = byte(len(a.name)), a.index
		le.PutUint16(e[2:], uint16(end))
		le.PutUint32(e[8:], uint32(len(a.value)))
		le.PutUint32(e[12:], hash)
		copy(e[xattrEntry:], a.name)
		start += xattrEntry + padded(a.name)
	}
}

// writeXattrBlock moves the attributes that do not fit in the inode. The block joins n.extents.
func (n *node) writeXattrBlock(d *disk) error {
	if 4+n.xattrBytes+xattrEnd <= xattrInInode {
		return nil
	}
	block := make([]byte, blockSize)
	le.PutUint32(block, xattrMagic)
	le.PutUint32(block[4:], 1) // h_refcount
	le.PutUint32(block[8:], 1) // h_blocks
	putXattrs(block, xattrHeader, n.xattrs)
	n.xattrs, n.xattrBlock = nil, d.allocate(1)
	n.extents = append(n.extents, extent{start: n.xattrBlock, count: 1})
	return d.write(n.xattrBlock, block)
}
