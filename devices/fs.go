package devices

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/ramify-vmm/ramify/dirtylog"
)

// The file system device (virtio 5.11), and the little of FUSE that it must know.
const (
	fsDeviceID = 26

	fsPriorityQueue = 0
	fsRequestQueue  = 1
	fsQueues        = 2
	fsTagSize       = 36

	fuseInHeaderSize  = 40
	fuseOutHeaderSize = 16
	fuseOpcode        = 4 // offsets in a request
	fuseUnique        = 8

	// MaxFSMessage bounds a request and a reply: 1 MiB of data, and headers.
	MaxFSMessage = 1<<20 + 4096
	// MaxFSJournal bounds a server's journal.
	MaxFSJournal = 2 << 20

	// fsDrainTime is how long a pause waits for a request that must not be served twice.
	fsDrainTime = time.Second
)

// fuseRepeatable has the opcodes that change no file: LOOKUP, GETATTR, READLINK, OPENDIR, READ, STATFS, RELEASE, FSYNC,
// READDIR, RELEASEDIR, FSYNCDIR, READDIRPLUS, LSEEK and SYNCFS.
var fuseRepeatable = []uint32{1, 3, 5, 27, 15, 17, 18, 20, 28, 29, 30, 44, 46, 50}

// A FileServer serves the FUSE requests of an [FS]. The device makes one call at a time, without its lock, and
// a call may take any time. After an error the device gives the server up.
//
// The server's state is a journal that the device keeps, so a snapshot never has to ask the server for anything.
type FileServer interface {
	// Load replaces the server's state with that of a journal, which is untrusted.
	Load(journal []byte) error
	// Serve handles a request whose reply may take room bytes. The result is valid until the next call.
	Serve(request []byte, room int) (FileReply, error)
}

// A FileReply is what a [FileServer] makes of a request.
type FileReply struct {
	Data []byte
	// Journal is appended to the device's, or with Compacted replaces that.
	Journal   []byte
	Compacted bool
	// FD, unless it is zero, is the file of a request that has a [FileStream]. The device may use it for more
	// requests of that stream, until its next call. A pause waits for such a write, as for the disk's, so the file must be local.
	FD int
}

// FSState is the state of an [FS].
type FSState struct {
	Virtio  VirtioState `json:"virtio"`
	Journal []byte      `json:"journal,omitempty"`
}

// An fsCall is one request on its way through the server. It stays at the front of its queue, and its reply joins the
// journal only as it reaches the guest. So a snapshot can leave it out, and its child serves it again.
type fsCall struct {
	session, epoch uint64
	request        []byte
	room           int
	done           bool
	reply          FileReply
}

// FS is a virtio file system device. It is a [Device] whose line is edge-triggered.
// Without a server, it fails each request with ENOTCONN.
type FS struct {
	transport
	direct directFile // belongs to the worker

	// These are guarded by mu.
	server  FileServer
	journal []byte // is only appended to or replaced, since saved states share it
	// session counts the times that the server's state has stopped matching the journal, and loaded is the last one
	// for which the server was given that.
	session, loaded uint64
	call            *fsCall
	buffer          []byte // of the call's request
	draining        bool
}

// NewFS returns a paused file system device, which a guest mounts by its tag.
func NewFS(mem *dirtylog.Memory, line Line, tag string) *FS {
	f := &FS{}
	config := make([]byte, fsTagSize, fsTagSize+4)
	copy(config, tag)
	config = le.AppendUint32(config, fsQueues-1)
	f.start(mem, line, model{
		name: "file system", id: fsDeviceID, queues: fsQueues, queueSize: maxQueueSize, edge: true,
		serve: f.exchange, config: func() []byte { return config }, halt: f.endSession, between: f.callServer,
	})
	return f
}

// SetServer has server continue from the journal. The caller ends any call that the previous server is in,
// and after Close any call of this one.
func (f *FS) SetServer(server FileServer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.server = server
	f.session++
	f.wake()
}

func (f *FS) endSession(error) {
	f.journal = nil
	if f.session++; f.server != nil {
		f.wake()
	}
}

// Pause does not wait for a request that changes nothing, and for a second at most for any other.
func (f *FS) Pause() {
	f.mu.Lock()
	f.draining = true
	if f.mustDrain() {
		late := false
		timer := time.AfterFunc(fsDrainTime, func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			late = true
			f.changed.Broadcast()
		})
		for f.mustDrain() && !late {
			f.changed.Wait()
		}
		timer.Stop()
	}
	f.mu.Unlock()
	f.transport.Pause()
}

func (f *FS) mustDrain() bool {
	return f.call != nil && f.running() && !slices.Contains(fuseRepeatable, le.Uint32(f.call.request[fuseOpcode:]))
}

// Resume delivers a reply that has come during the pause.
func (f *FS) Resume() {
	f.mu.Lock()
	f.draining = false
	f.mu.Unlock()
	f.transport.Resume()
}

// Save returns the state of the paused device. It does not copy the journal.
func (f *FS) Save() FSState {
	f.mu.Lock()
	defer f.mu.Unlock()
	return FSState{Virtio: f.save(), Journal: slices.Clip(f.journal)}
}

// Restore loads a state into the paused device, and sets the line to match.
func (f *FS) Restore(state FSState) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(state.Journal) > MaxFSJournal {
		return fmt.Errorf("restore the file system device: its journal has %d bytes", len(state.Journal))
	}
	if err := f.restore(state.Virtio); err != nil {
		return err
	}
	f.journal = slices.Clip(state.Journal)
	return nil
}

func (f *FS) exchange() error {
	// These are FORGET and INTERRUPT. A server bounds its nodes by itself, and interrupts nothing.
	if err := f.drain(&f.queue[fsPriorityQueue], always, func(*chain) (int, error) { return 0, nil }); err != nil {
		return err
	}
	q := &f.queue[fsRequestQueue]
	if c := f.call; c != nil && c.done && (c.session != f.session || c.epoch != q.epoch) {
		if f.call = nil; c.session == f.session {
			f.session++ // the server has done what the guest will never hear of
		}
	}
	err := f.drain(q, func() bool { return f.call == nil && !f.draining || f.call != nil && f.call.done }, f.handle)
	if errors.Is(err, errPending) {
		return nil
	}
	return err
}

func (f *FS) handle(c *chain) (int, error) {
	if call := f.call; call != nil {
		if f.call = nil; call.reply.Compacted {
			f.journal = nil
		}
		f.journal = append(f.journal, call.reply.Journal...)
		return len(call.reply.Data), c.writable.writeAt(call.reply.Data, 0)
	}
	size := c.readable.size
	if size < fuseInHeaderSize || size > MaxFSMessage {
		return 0, fmt.Errorf("a request has %d bytes", size)
	}
	if n, err := f.serveDirectly(c); n > 0 || err != nil {
		return n, err
	}
	f.buffer = slices.Grow(f.buffer[:0], size)[:size]
	if err := c.readable.readAt(f.buffer, 0); err != nil {
		return 0, err
	}
	if f.server == nil {
		reply := FUSEReply(f.buffer, syscall.ENOTCONN)
		reply = reply[:min(len(reply), c.writable.size)]
		return len(reply), c.writable.writeAt(reply, 0)
	}
	f.call = &fsCall{session: f.session, epoch: f.queue[fsRequestQueue].epoch, request: f.buffer, room: min(c.writable.size, MaxFSMessage)}
	return 0, errPending
}

// FUSEReply returns a reply with no data to a request that has a whole header. errno may be zero.
func FUSEReply(request []byte, errno syscall.Errno) []byte {
	reply := le.AppendUint32(le.AppendUint32(nil, fuseOutHeaderSize), -uint32(errno))
	return append(reply, request[fuseUnique:fuseUnique+8]...)
}

// callServer reports whether it had anything to do. It loads the journal as soon as that differs, so that the server
// opens the guest's files while they still exist.
func (f *FS) callServer() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	server, session, journal, call := f.server, f.session, f.journal, f.call
	load := f.loaded != session
	if call != nil && call.done {
		call = nil
	}
	if !load && call == nil {
		return false
	}
	var reply FileReply
	var err error
	if f.loaded = session; server != nil && !f.closed {
		f.mu.Unlock()
		if load {
			err = server.Load(journal)
		}
		if err == nil && call != nil && call.session == session {
			reply, err = server.Serve(call.request, call.room)
			stream, _ := StreamOf(call.request)
			f.direct = directFile{stream, reply.FD, session}
		}
		f.mu.Lock()
	}
	if size := len(reply.Journal); size > MaxFSJournal || !reply.Compacted && len(journal)+size > MaxFSJournal {
		err = errors.New("the journal is too large")
	}
	if err != nil && f.server == server {
		f.server = nil
		f.session++
	}
	if call != nil {
		call.done, call.reply = true, reply
	}
	return true
}
