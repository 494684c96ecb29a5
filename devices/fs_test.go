package devices

import (
	"errors"
	"slices"
	"syscall"
	"testing"

	"github.com/ramify-vmm/ramify/tests/capped"
)

const fuseMkdir = 9

// fakeServer serves a request once the test sends it a reply.
type fakeServer struct {
	loaded, asked chan []byte
	replies       chan FileReply // closing it breaks the server
}

func (s *fakeServer) Load(journal []byte) error {
	s.loaded <- slices.Clone(journal)
	return nil
}

func (s *fakeServer) Serve(request []byte, _ int) (FileReply, error) {
	s.asked <- slices.Clone(request)
	reply, ok := <-s.replies
	if !ok {
		return reply, errors.New("gone")
	}
	return reply, nil
}

func plugFS(d *driver) (*FS, *fakeServer) {
	f, s := NewFS(d.mem, d.wire.set, "tag"), &fakeServer{make(chan []byte, 16), make(chan []byte, 16), make(chan FileReply)}
	d.attach(&f.transport)
	d.t.Cleanup(func() { close(s.replies) })
	return f, s
}

func runningFS(t *testing.T) (*FS, *ring, *fakeServer) {
	d := newDriver(t)
	f, s := plugFS(d)
	d.features &= f.features
	d.initialize(16)
	f.SetServer(s)
	await(t, "the first journal", s.loaded)
	f.Resume()
	return f, d.rings[fsRequestQueue], s
}

func fuseRequest(opcode uint32) []byte {
	request := noise(byte(opcode), fuseInHeaderSize)
	le.PutUint32(request[fuseOpcode:], opcode)
	return request
}

// ask returns where the reply goes, once the server has the request.
func (r *ring) ask(s *fakeServer, opcode uint32, room int) descriptor {
	reply := r.room(room)
	r.submit(r.give(fuseRequest(opcode)), reply)
	sameBytes(r.t, "the request", await(r.t, "the request", s.asked), fuseRequest(opcode))
	return reply
}

func pause(t *testing.T, f *FS) {
	await(t, "Pause", background(func() bool { f.Pause(); return true }))
}

func TestASlowReadHoldsUpNoPauseAndIsServedAgainInAChild(t *testing.T) {
	f, r, s := runningFS(t)
	r.ask(s, fuseMkdir, 16)
	s.replies <- FileReply{Journal: []byte("before")}
	r.next()
	room, data := r.ask(s, fuseRead, 3*page), noise(1, 3*page)
	pause(t, f)
	s.replies <- FileReply{Data: data, Journal: []byte(" during")}
	state, child := throughJSON(t, f.Save()), r.fork()
	equal(t, "replies that reached a paused guest", r.completed(), 0)

	view := r.mem.Shadow().NewView()
	defer view.Close()
	f.Resume()
	r.next()
	sameBytes(t, "the source's reply", r.contents(room), data)
	marked := view.Take()
	for at := room.gpa; at < room.gpa+uint64(room.size); at += page {
		equal(t, "the mark of a page of the reply", marked.Has(int(at/page)), true)
	}
	equal(t, "the source's journal", string(f.Save().Journal), "before during")

	f, s = plugFS(child)
	must(t, f.Restore(state))
	f.SetServer(s)
	f.Resume()
	equal(t, "the child's journal", string(await(t, "the journal", s.loaded)), "before")
	sameBytes(t, "the child's request", await(t, "the request", s.asked), fuseRequest(fuseRead))
	s.replies <- FileReply{Data: data, Journal: []byte("all"), Compacted: true}
	child.rings[fsRequestQueue].next()
	equal(t, "the compacted journal", string(f.Save().Journal), "all")
}

func TestAPauseWaitsForAChangeButNotForEver(t *testing.T) {
	f, r, s := runningFS(t)
	r.ask(s, fuseMkdir, 16)
	r.submit(r.give(fuseRequest(fuseMkdir)), r.room(16))
	paused := background(func() bool { f.Pause(); return true })
	for draining := false; !draining; {
		f.mu.Lock()
		draining = f.draining
		f.mu.Unlock()
	}
	s.replies <- FileReply{}
	await(t, "Pause", paused)
	equal(t, "changes completed before the pause", r.completed(), 1)
	equal(t, "changes begun since", len(s.asked), 0)

	f.Resume()
	await(t, "the second change", s.asked)
	pause(t, f)
	equal(t, "changes completed by a server that hangs", r.completed(), 1)
}

func TestARollbackDropsTheReplyUnderWayAndReloadsTheServer(t *testing.T) {
	capped.Guard(t)
	f, r, s := runningFS(t)
	room := r.ask(s, fuseRead, 4)
	pause(t, f)
	state := f.Save()
	state.Journal = []byte("older")
	must(t, f.Restore(state))
	f.Resume()
	s.replies <- FileReply{Data: []byte("late"), Journal: []byte("late")}
	equal(t, "the journal", string(await(t, "the journal", s.loaded)), "older")
	await(t, "the request", s.asked)
	s.replies <- FileReply{Data: []byte("anew")}
	r.next()
	equal(t, "the reply", string(r.contents(room)), "anew")
	equal(t, "the journal afterwards", string(f.Save().Journal), "older")
	state.Journal = make([]byte, MaxFSJournal+1)
	pause(t, f)
	equal(t, "the refusal of an outsized journal", f.Restore(state) != nil, true)
}

func TestRequestsFailOnceTheServerHasOverstepped(t *testing.T) {
	_, r, s := runningFS(t)
	room := r.ask(s, fuseRead, fuseOutHeaderSize)
	s.replies <- FileReply{Journal: make([]byte, MaxFSJournal+1)}
	r.next()
	sameBytes(t, "the reply", r.contents(room), FUSEReply(fuseRequest(fuseRead), syscall.ENOTCONN))
	equal(t, "bytes written for a FORGET", r.rings[fsPriorityQueue].call(r.give(fuseRequest(2))), 0)

	r.submit(r.give(make([]byte, fuseInHeaderSize-1)))
	for r.interrupt()&interruptConfig == 0 {
	}
	equal(t, "a fault for half a header", r.device.Fault() != nil, true)
}
