package peer

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/egress"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
)

// Protocol is what a source's connection is upgraded to.
const Protocol = "ramify-migration/1"

const (
	maxMessage = 4 << 20
	maxRounds  = 16
	// A side that is silent for this long is given up. It may be hashing or syncing a large snapshot.
	stallTimeout = 5 * time.Minute
	// pausedTimeout takes its place while a guest waits.
	pausedTimeout = 15 * time.Second
)

// A VM is what a source says of the one that it sends.
type VM struct {
	ID       string
	Spec     spec.Spec
	Created  time.Time
	Volatile bool
}

// Latest is what can change of a VM while it is being sent.
type Latest struct {
	TTL    time.Duration
	Leases []egress.Lease
}

// The steps of a source. A connection begins with one of the first three.
const (
	stepOffer   = "offer"
	stepSettle  = "settle"  // asks for the outcome, and so ends the transfer
	stepConfirm = "confirm" // says that the source has given the VM up, and will not ask again
	stepBase    = "base"    // comes before a manifest, and after the response before the missing chunks
	stepRound   = "round"   // comes before a delta
)

type request struct {
	Step   string
	VM     *VM             `json:",omitempty"`
	Branch bool            `json:",omitempty"`
	Shared []string        `json:",omitempty"` // the keys of snapshots that can be the base
	Parts  []snapshot.Part `json:",omitempty"`
	Last   *Latest         `json:",omitempty"`
}

type response struct {
	Error   string   `json:",omitempty"`
	Shared  string   `json:",omitempty"` // the key of the base that the target has
	Missing []string `json:",omitempty"`
	Running bool     `json:",omitempty"` // comes between the last round and its outcome
	Arrived bool     `json:",omitempty"`
	IDs     []string `json:",omitempty"`

	received time.Time
}

// A link carries messages, each a length and JSON, and between them the bytes of snapshots.
// All of it is one stream of S2, which costs little more than a copy where it gains nothing.
type link struct {
	conn net.Conn
	in   *s2.Reader
	out  *s2.Writer
	// timeout and sent belong to the goroutine that writes.
	timeout time.Duration
	sent    int64
}

// newLink reads conn through in.
func newLink(conn net.Conn, in io.Reader) *link {
	const size = 256 << 10
	l := &link{conn: conn, in: s2.NewReader(in, s2.ReaderMaxBlockSize(size), s2.ReaderIgnoreCRC()), timeout: stallTimeout}
	l.out = s2.NewWriter(l, s2.WriterBlockSize(size), s2.WriterConcurrency(1))
	return l
}

func (l *link) Write(p []byte) (int, error) {
	_ = l.conn.SetWriteDeadline(time.Now().Add(l.timeout)) // the write reports a closed connection
	n, err := l.conn.Write(p)
	l.sent += int64(n)
	return n, err
}

// send writes a message, and then what each of rest does.
func (l *link) send(message any, rest ...func(io.Writer) error) error {
	text, err := json.Marshal(message)
	if err == nil {
		_, err = l.out.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text...))
	}
	if err != nil {
		return err
	}
	return l.write(rest...)
}

func (l *link) write(all ...func(io.Writer) error) error {
	for _, write := range all {
		if err := write(l.out); err != nil {
			return err
		}
	}
	return l.out.Flush()
}

func receive[T any](l *link) (message T, _ error) {
	var size uint32
	if err := binary.Read(l.in, binary.LittleEndian, &size); err != nil {
		return message, err
	}
	if size > maxMessage {
		return message, fmt.Errorf("a message is over the limit of %d MiB", maxMessage>>20)
	}
	text := make([]byte, size)
	if _, err := io.ReadFull(l.in, text); err != nil {
		return message, err
	}
	return message, json.Unmarshal(text, &message)
}
