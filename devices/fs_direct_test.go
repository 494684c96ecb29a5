package devices

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func streamRequest(opcode uint32, handle, offset uint64, size int, flags uint32, data []byte) []byte {
	request := le.AppendUint32(le.AppendUint64(le.AppendUint64(fuseRequest(opcode), handle), offset), uint32(size))
	return slices.Concat(request, make([]byte, 12), le.AppendUint32(nil, flags), make([]byte, 4), data)
}

func TestALentFileServesOnlyItsOwnStream(t *testing.T) {
	path, data := filepath.Join(t.TempDir(), "file"), noise(1, 4*page)
	must(t, os.WriteFile(path, data, 0o600))
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	f, r, s := runningFS(t)
	throughServer := func(why string, request []byte, fd int) {
		t.Helper()
		r.submit(r.give(request), r.room(2*page))
		sameBytes(t, why, await(t, why, s.asked), request)
		s.replies <- FileReply{FD: fd}
		r.next()
	}
	lent := int(file.Fd())
	read := streamRequest(fuseRead, 7, page, page, 0, nil)
	throughServer("the first read", read, lent)
	room := r.room(fuseOutHeaderSize + page)
	view := r.mem.Shadow().NewView()
	defer view.Close()
	equal(t, "the size of a direct reply", r.call(r.give(read), room), int(room.size))
	sameBytes(t, "a direct read", r.contents(room)[fuseOutHeaderSize:], data[page:2*page])
	equal(t, "its mark", view.Take().Has(int(room.gpa+page)/page), true)

	write := streamRequest(fuseWrite, 7, 1, 3, 0, []byte("new"))
	throughServer("a read past the end", streamRequest(fuseRead, 7, 4*page-1, page, 0, nil), lent)
	throughServer("a read at a negative offset", streamRequest(fuseRead, 7, 1<<64-1, page, 0, nil), lent)
	throughServer("another handle", streamRequest(fuseRead, 8, 0, page, 0, nil), 0)
	throughServer("a read after the loan", read, lent)
	throughServer("a write through a file that was lent for reads", write, lent)
	equal(t, "the size of a direct write's reply", r.call(r.give(write), r.room(page)), fuseOutHeaderSize+8)
	written, err := os.ReadFile(path)
	must(t, err)
	sameBytes(t, "the file", written, slices.Concat(data[:1], []byte("new"), data[4:]))
	throughServer("an append", streamRequest(fuseWrite, 7, 1, 3, unix.O_APPEND, []byte("end")), 0)
	throughServer("a write after the loan", write, lent)
	f.SetServer(s)
	await(t, "the journal", s.loaded)
	throughServer("a write to a new server", write, 0)
}

func TestAnEventFDTakesThePlaceOfNotifications(t *testing.T) {
	f, r, s := runningFS(t)
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	must(t, err)
	event := os.NewFile(uintptr(fd), "eventfd")
	f.UseEventFD(event)
	for range 3 {
		r.add(r.give(fuseRequest(fuseMkdir)), r.room(16))
		_, err = event.Write(eventIncrement[:])
		must(t, err)
		await(t, "the request", s.asked)
		s.replies <- FileReply{}
		r.next()
	}
	r.ask(s, fuseMkdir, 16) // a write to the register still counts
}
