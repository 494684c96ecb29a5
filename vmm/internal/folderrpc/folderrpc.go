// Package folderrpc is the protocol of a folder server, the process that holds one VM's host folders.
//
// It has one socket. The daemon speaks first, to name the folders, and then hands its end to the VM's worker,
// whose FUSE requests follow. The server exits when that end is closed. Each message has two lengths, a number,
// and two runs of bytes. The server and the worker are started together from one program, so there is no version.
package folderrpc

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/ramify-vmm/ramify/devices"
)

// Argument makes ramify-worker a folder server, whose socket is its standard input.
const Argument = "folders"

// A Folder is a directory of the host that a guest may use.
type Folder struct {
	// Dir is absolute, and has no symbolic link in it.
	Dir      string `json:"dir"`
	Path     string `json:"path"` // in the guest
	ReadOnly bool   `json:"read_only,omitempty"`
	// Identity tells the directory from any other that has its name later. Without one, any directory will do.
	Identity string `json:"identity,omitempty"`
}

// Name is that of the folder in the root of the guest's device. It needs the identity.
func (f Folder) Name() string { return fmt.Sprintf("%016x", xxhash.Sum64String(f.Identity+f.Path)) }

// A Grant is the daemon's request.
type Grant struct {
	Folders    []Folder
	Unconfined bool
}

// Granted is the response to a [Grant].
type Granted struct {
	// Folders have their identities.
	Folders []Folder
	Error   string
}

// The numbers of messages. That of a FUSE request is the room for its reply.
const (
	plain     = 0
	compacted = 1
	load      = 1<<32 - 1

	headerSize = 12
)

var le = binary.LittleEndian

// A Conn is one end of the socket. It is not safe for concurrent use.
type Conn struct {
	write  func(parts [][]byte, fd int) error
	socket *Socket // is empty in the daemon
	r      *bufio.Reader
	buffer []byte
}

// readAhead is safe since each side waits for the other after every message.
const readAhead = 16 << 10

// New returns the daemon's end.
func New(socket io.ReadWriter) *Conn {
	return &Conn{r: bufio.NewReaderSize(socket, readAhead), socket: new(Socket), write: func(parts [][]byte, _ int) error {
		_, err := (*net.Buffers)(&parts).WriteTo(socket)
		return err
	}}
}

// Conn returns the worker's end, or the server's.
func (s *Socket) Conn() *Conn {
	return &Conn{r: bufio.NewReaderSize(s, readAhead), socket: s, write: s.write}
}

func (c *Conn) send(number uint32, first, second []byte, fd int) error {
	c.socket.closeReceived()
	var header [headerSize]byte
	le.PutUint32(header[:], uint32(len(first)))
	le.PutUint32(header[4:], uint32(len(second)))
	le.PutUint32(header[8:], number)
	return c.write([][]byte{header[:], first, second}, fd)
}

// receive returns bytes that are valid until the next call.
func (c *Conn) receive() (number uint32, first, second []byte, err error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(c.r, header[:]); err != nil {
		return 0, nil, nil, err
	}
	a, b := int(le.Uint32(header[:])), int(le.Uint32(header[4:]))
	if a > devices.MaxFSMessage || b > devices.MaxFSJournal {
		return 0, nil, nil, errors.New("a message of the folder server's protocol is too large")
	}
	c.buffer = slices.Grow(c.buffer[:0], a+b)[:a+b]
	_, err = io.ReadFull(c.r, c.buffer)
	return le.Uint32(header[8:]), c.buffer[:a], c.buffer[a:], err
}

// SendJSON sends a [Grant] or a [Granted].
func (c *Conn) SendJSON(message any) error {
	text, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return c.send(plain, text, nil, 0)
}

// ReceiveJSON is the reverse of [Conn.SendJSON].
func (c *Conn) ReceiveJSON(message any) error {
	_, text, _, err := c.receive()
	if err != nil {
		return err
	}
	return json.Unmarshal(text, message)
}

// Load implements [devices.FileServer].
func (c *Conn) Load(journal []byte) error {
	err := c.send(load, nil, journal, 0)
	if err == nil {
		_, _, _, err = c.receive()
	}
	return err
}

// Serve implements [devices.FileServer].
func (c *Conn) Serve(request []byte, room int) (devices.FileReply, error) {
	if err := c.send(uint32(room), request, nil, 0); err != nil {
		return devices.FileReply{}, err
	}
	number, data, journal, err := c.receive()
	return devices.FileReply{Data: data, Journal: journal, Compacted: number == compacted, FD: c.socket.received}, err
}

// Forward passes the worker's calls to server until the worker has gone.
func (c *Conn) Forward(server devices.FileServer) error {
	for {
		number, request, journal, err := c.receive()
		var reply devices.FileReply
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case number == load:
			err = server.Load(journal)
		default:
			reply, err = server.Serve(request, min(int(number), devices.MaxFSMessage))
		}
		if number = plain; reply.Compacted {
			number = compacted
		}
		if err == nil {
			err = c.send(number, reply.Data, reply.Journal, reply.FD)
		}
		if err != nil {
			return err
		}
	}
}
