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
	return s, s.opcode == fuseRead || s.opcode == fuseWrite && le.Uint32(request[fuseFileFlags:])&unix.O_APPEND == 0
}

// A directFile is the [FileReply.FD] of the server's latest reply. Whatever it cannot do is left to the server, which
// then reports any error.
type directFile struct {
	stream  FileStream
	fd      int
	session uint64
}

func (d directFile) serves(request []byte, opcode uint32, session uint64) bool {
	s, ok := StreamOf(request)
	return ok && d.fd != 0 && s == d.stream && s.opcode == opcode && session == d.session
}

// read copies straight from the host's cache into the guest, and returns the size of the reply or zero. It waits for no I/O.
func (d directFile) read(request []byte, to *buffer) (int, error) {
	size, n := int(le.Uint32(request[fuseSize:])), 0
	if size > min(to.size, MaxFSMessage)-fuseOutHeaderSize {
		return 0, nil
	}
	err := to.Fill(fuseOutHeaderSize, size, func(pieces [][]byte) error {
		n, _ = unix.Preadv2(d.fd, pieces, int64(le.Uint64(request[fuseOffset:])), unix.RWF_NOWAIT)
		return nil
	})
	if err != nil || n != size {
		return 0, err
	}
	reply := FUSEReply(request, 0)
	le.PutUint32(reply, uint32(fuseOutHeaderSize+size))
	return fuseOutHeaderSize + size, to.writeAt(reply, 0)
}

// write returns the reply, or nil. It works on a copy of the data, since a rollback may overtake a slow write.
func (d directFile) write(request []byte, room int) []byte {
	const replySize = fuseOutHeaderSize + 8
	data := request[fuseData:]
	if room < replySize || len(data) != int(le.Uint32(request[fuseSize:])) {
		return nil
	}
	if n, _ := unix.Pwrite(d.fd, data, int64(le.Uint64(request[fuseOffset:]))); n != len(data) {
		return nil
	}
	reply := le.AppendUint64(FUSEReply(request, 0), uint64(len(data)))
	le.PutUint32(reply, replySize)
	return reply
}
