package devices

import "golang.org/x/sys/unix"

// READ and WRITE, whose arguments have one layout.
const (
	fuseRead, fuseWrite = 15, 16

	fuseHandle, fuseOffset, fuseSize, fuseFileFlags = fuseInHeaderSize, fuseInHeaderSize + 8, fuseInHeaderSize + 16, fuseInHeaderSize + 32
	fuseData                                        = fuseInHeaderSize + 40
)

// A FileStream names the reads, or the writes, of one open file.
type FileStream struct {
	opcode uint32
	Handle uint64
}

// StreamOf returns the stream of a READ, or of a WRITE that does not append.
func StreamOf(request []byte) (_ FileStream, ok bool) {
	if len(request) < fuseData {
		return FileStream{}, false
	}
	s := FileStream{le.Uint32(request[fuseOpcode:]), le.Uint64(request[fuseHandle:])}
	if s.opcode == fuseRead || s.opcode == fuseWrite && le.Uint32(request[fuseFileFlags:])&unix.O_APPEND == 0 {
		return s, true
	}
	return FileStream{}, false
}

// A directFile is the [FileReply.FD] of the server's latest reply. Whatever it cannot do is left to the server, which
// then reports any error.
type directFile struct {
	stream  FileStream
	fd      int
	session uint64
}

// serveDirectly copies straight between the guest and the host's cache, and returns the size of its reply or zero.
func (f *FS) serveDirectly(c *chain) (_ int, err error) {
	d := f.direct
	var request [fuseData]byte
	if d.fd == 0 || d.session != f.session || c.readable.size < fuseData || c.readable.readAt(request[:], 0) != nil {
		return 0, nil
	}
	if stream, ok := StreamOf(request[:]); !ok || stream != d.stream {
		return 0, nil
	}
	size, offset, moved := int(le.Uint32(request[fuseSize:])), int64(le.Uint64(request[fuseOffset:])), -1
	if offset < 0 {
		return 0, nil // preadv2 takes -1 for the file's own position
	}
	reply, data := FUSEReply(request[:], 0), 0
	if d.stream.opcode == fuseRead && size <= min(c.writable.size, MaxFSMessage)-len(reply) {
		data = size
		err = c.writable.Fill(len(reply), size, func(pieces [][]byte) error {
			moved, _ = unix.Preadv2(d.fd, pieces, offset, unix.RWF_NOWAIT)
			return nil
		})
	} else if reply = le.AppendUint64(reply, uint64(size)); d.stream.opcode == fuseWrite && size == c.readable.size-fuseData && len(reply) <= c.writable.size {
		err = f.unlocked(&f.queue[fsRequestQueue], func() {
			_ = c.readable.Peek(fuseData, size, func(pieces [][]byte) (err error) {
				moved, err = unix.Pwritev(d.fd, pieces, offset)
				return err
			})
		})
	}
	if err != nil || moved != size {
		return 0, err
	}
	le.PutUint32(reply, uint32(len(reply)+data))
	return len(reply) + data, c.writable.writeAt(reply, 0)
}
