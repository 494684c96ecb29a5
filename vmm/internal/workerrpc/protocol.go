// Package workerrpc is the protocol between the daemon and a worker process.
//
// Each call has a connection of its own to the worker's Unix socket: a request, then a
// response. Closing the connection cancels the call. Files travel with a message as file
// descriptors, so a worker needs no path. A request is a JSON object whose first members
// are the method's Op and the caller's Version.
//
// Workers outlive daemons, so either side may be the newer one, and the newer one decides.
// A daemon makes no call that is newer than its worker. A worker gives a caller the responses
// that the caller's version expects, or else an error. Both ignore members that they do not know.
package workerrpc

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net"

	"github.com/ramify-vmm/ramify/vmm"
)

// A Version of the protocol rises with each new method, and with each new field that a
// worker must not ignore.
type Version int

// The versions.
const (
	// First is the version of a peer that states none.
	First Version = 1 + iota
	withDeviceFaults
	withOverlays
	withRateLimit
	withFolders
	withStall
	withPulls

	// Current is the version of this program.
	Current = withPulls
)

// The file descriptors that a worker starts with, after the standard three.
const (
	// ControlFD is a socket to the daemon. It carries a [Config], and the [DescribeResponse]
	// that says whether the machine was made. A worker that is still empty when it closes exits.
	ControlFD = 3 + iota
	// ListenerFD is bound but not listening. The worker listens, so that the
	// kernel names it as the peer of each connection.
	ListenerFD
	// KVMFD is /dev/kvm.
	KVMFD
	// StoreFD is an empty file in the store, by which a later daemon can find the store's workers.
	StoreFD
)

// Config describes a worker's empty machine.
type Config struct {
	Memory int64
	CPUs   int
	// Tracker names a [dirtylog.Method].
	Tracker string `json:",omitempty"`
	// Unconfined leaves the worker all of its user's rights.
	Unconfined bool `json:",omitempty"`
}

// A Method is one kind of call, with the types of its request and its response.
type Method[Req any, Resp Response] struct {
	// Op names the method on the wire, and never changes its meaning.
	Op string
	// Since is the oldest worker that has the method.
	Since Version
}

// Unsupported returns the error of a call that is newer than its worker.
func Unsupported(op string) error {
	return fmt.Errorf("this VM's worker is from an earlier release and lacks the call %q; suspend and resume the VM to give it a new one", op)
}

// A Response is a struct that embeds [Status].
type Response interface{ Outcome() Status }

// Status is the response of a method that has no results, and of any that fails.
type Status struct {
	Error string `json:",omitempty"`
	// Unfit says that the error is [vmm.ErrUnfit].
	Unfit bool `json:",omitempty"`
}

// StatusOf returns the status that reports err, which may be nil.
func StatusOf(err error) Status {
	if err == nil {
		return Status{}
	}
	return Status{Error: err.Error(), Unfit: errors.Is(err, vmm.ErrUnfit)}
}

// Outcome has no error if the call succeeded.
func (s Status) Outcome() Status { return s }

// Empty is the request of a method that has no arguments.
type Empty struct{}

const opPrefix = `{"Op":"`

// Send writes the request that opens a call.
func (m Method[Req, Resp]) Send(conn *net.UnixConn, request Req, a Attachment) error {
	fields, err := json.Marshal(request)
	if err != nil {
		return err
	}
	text := fmt.Appendf(nil, `%s%s","Version":%d`, opPrefix, m.Op, Current)
	if len(fields) > len("{}") {
		text = append(text, ',')
	}
	return sendText(conn, append(text, fields[1:]...), a)
}

// ReceiveRequest reads the request that opens a call, and leaves its JSON to be decoded once
// its type is known. The caller closes the attachment.
func ReceiveRequest(conn *net.UnixConn) (op string, text []byte, a Attachment, err error) {
	text, a, err = receiveText(conn, WithManifest)
	name, _, _ := bytes.Cut(bytes.TrimPrefix(text, []byte(opPrefix)), []byte(`"`))
	return string(name), text, a, err
}
