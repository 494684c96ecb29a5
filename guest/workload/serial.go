package workload

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// BuildSerial is [Build] for a VMM that has no [Device]. That guest takes commands from a [Serial].
func BuildSerial(spec Spec, memory int64) ([]byte, error) { return build(spec, memory, 1) }

// Serial gives commands, one at a time, to a guest from [BuildSerial].
type Serial struct {
	// Memory is the size that the guest was built for.
	Memory int64
	// Store writes a word of guest memory in one piece.
	Store func(addr, word uint64) error
	// Port is what the guest sends on COM1, after the line with which it starts.
	Port io.Reader
}

// Do returns what a command prints. A bad argument or a failed check is an error.
func (s Serial) Do(args ...string) (string, error) {
	if len(args) == 0 {
		return "", errors.New("no command was given")
	}
	usable := usableArea(s.Memory)
	word, err := parseCommand(args, usable)
	if err == nil {
		err = s.Store(mailboxAddr, uint64(word))
	}
	var sent struct {
		Status uint8
		Values [2]uint64
	}
	if err == nil {
		err = binary.Read(s.Port, binary.LittleEndian, &sent)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", args[0], err)
	}
	r := response{uint64(sent.Status), sent.Values}
	if r.status != statusOK {
		return "", fmt.Errorf("%s: %s", args[0], r.fault(usable))
	}
	return r.output(word.op()), nil
}
