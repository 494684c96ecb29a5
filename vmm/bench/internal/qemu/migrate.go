package qemu

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// A message is a response or an event of QEMU's machine protocol.
type message struct {
	Return    json.RawMessage
	Error     *struct{ Desc string }
	Event     string
	Data      struct{ Status string }
	Timestamp struct{ Seconds, Microseconds int64 }
}

func (m message) time() time.Time {
	return time.Unix(m.Timestamp.Seconds, m.Timestamp.Microseconds*int64(time.Microsecond))
}

type arguments map[string]any

func (v *VM) receive() (m message, _ error) {
	line, err := v.messages.ReadBytes('\n')
	if err != nil {
		return m, fmt.Errorf("QEMU has ended: %w", err)
	}
	return m, json.Unmarshal(line, &m)
}

// call runs a command, with a file if there is one.
func (v *VM) call(command string, args arguments, file *os.File) error {
	request, err := json.Marshal(map[string]any{"execute": command, "arguments": args})
	if err != nil {
		return err
	}
	var rights []byte
	if file != nil {
		rights = unix.UnixRights(int(file.Fd()))
	}
	if _, _, err := v.monitor.WriteMsgUnix(request, rights, nil); err != nil {
		return err
	}
	for {
		switch m, err := v.receive(); {
		case err != nil, m.Return != nil:
			return err
		case m.Error != nil:
			return fmt.Errorf("QEMU refused %s: %s", command, m.Error.Desc)
		case m.Event != "":
			v.events = append(v.events, m)
		}
	}
}

// tune lifts the limit on bandwidth, and asks for the least downtime that QEMU takes.
func (v *VM) tune(c Config) error {
	return cmp.Or(
		v.call("qmp_capabilities", arguments{}, nil),
		v.call("migrate-set-capabilities", arguments{"capabilities": []arguments{
			{"capability": "events", "state": true}, {"capability": "x-ignore-shared", "state": c.Template != nil},
		}}, nil),
		v.call("migrate-set-parameters", arguments{"max-bandwidth": int64(1) << 40, "downtime-limit": 1}, nil),
	)
}

// migrate moves the machine to or from a file, and returns the time from its stop to the end.
func (v *VM) migrate(command string, file *os.File) (downtime time.Duration, err error) {
	v.events = nil
	if err := cmp.Or(v.call("getfd", arguments{"fdname": "state"}, file), v.call(command, arguments{"uri": "fd:state"}, nil)); err != nil {
		return 0, err
	}
	when, err := v.await(completed)
	return when[completed].Sub(when["STOP"]), err
}

const completed = "MIGRATIONcompleted"

// await returns the time of each event up to the one that is named, by its name and status.
func (v *VM) await(last string) (when map[string]time.Time, err error) {
	for when = map[string]time.Time{}; when[last].IsZero(); {
		var m message
		if len(v.events) > 0 {
			m, v.events = v.events[0], v.events[1:]
		} else if m, err = v.receive(); err != nil {
			return nil, err
		}
		if when[m.Event+m.Data.Status] = m.time(); m.Data.Status == "failed" {
			return nil, errors.New("QEMU's migration has failed")
		}
	}
	return when, nil
}

// Listen has an incoming machine wait at a TCP address.
func (v *VM) Listen(address string) error {
	return v.call("migrate-incoming", arguments{"uri": "tcp:" + address}, nil)
}

// MoveTo migrates the machine to one that listens at address, and returns the time from its stop to the other's run.
func (v *VM) MoveTo(target *VM, address string) (downtime time.Duration, _ error) {
	if err := v.call("migrate", arguments{"uri": "tcp:" + address}, nil); err != nil {
		return 0, err
	}
	here, err := v.await("STOP")
	if err != nil {
		return 0, err
	}
	there, err := target.await("RESUME")
	return there["RESUME"].Sub(here["STOP"]), err
}

// Save migrates the running machine into an empty file, and lets it go on. The
// downtime is by QEMU's own timestamps, and leaves out the restart.
func (v *VM) Save(file *os.File) (downtime time.Duration, err error) {
	if downtime, err = v.migrate("migrate", file); err != nil {
		return 0, err
	}
	// QEMU reports the end a moment before it will go on, and has no event for that.
	for {
		if err = v.call("cont", arguments{}, nil); err == nil || !strings.Contains(err.Error(), "not finalized") {
			return downtime, err
		}
	}
}

// SaveTemplate saves all but the memory of a machine with a [Config.Template], which then stays stopped.
func (v *VM) SaveTemplate(file *os.File) error {
	_, err := v.migrate("migrate", file)
	return err
}

// Load makes an incoming machine go on from what Save wrote.
func (v *VM) Load(file *os.File) error {
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	_, err := v.migrate("migrate-incoming", file)
	return err
}
