package vmm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/cpu"
)

const (
	stateVersion = 1
	// maxBoardBytes bounds the devices' JSON, which can take fifteen times its size once it is decoded.
	maxBoardBytes = 4 << 20
)

var errLargeBoard = fmt.Errorf("the devices' state is over the limit of %d MiB", maxBoardBytes>>20)

// machineState is a snapshot without its pages. It is stored as a version, then
// KVM's structures, then the devices in JSON.
type machineState struct {
	cpus  *cpu.State
	board boardState
}

// newState allocates a state ahead of the pause that fills it.
func (m *Machine) newState() machineState {
	return machineState{cpus: m.cpus.NewState(), board: newBoardState()}
}

func (s *machineState) encode() ([]byte, error) {
	out, err := s.cpus.AppendBinary(binary.LittleEndian.AppendUint32(nil, stateVersion))
	if err != nil {
		return nil, err
	}
	board, err := s.board.encode()
	if len(board) > maxBoardBytes {
		return nil, fmt.Errorf("%w; have custom devices save less", errLargeBoard)
	}
	return append(out, board...), err
}

// lastDecoded spares a machine that is rolled back again and again a third of each time.
type lastDecoded struct {
	data  []byte
	state *machineState // never changed
}

func (d *lastDecoded) of(data []byte) (_ *machineState, err error) {
	if d.state == nil || !bytes.Equal(data, d.data) {
		d.data = data
		d.state, err = decodeState(data)
	}
	return d.state, err
}

func decodeState(data []byte) (*machineState, error) {
	if len(data) < 4 {
		return nil, errors.New("it holds no machine state")
	}
	if version := binary.LittleEndian.Uint32(data); version != stateVersion {
		return nil, fmt.Errorf("its machine state has version %d and this ramify reads up to %d; upgrade ramify", version, stateVersion)
	}
	s := &machineState{cpus: &cpu.State{}}
	board, err := s.cpus.Decode(data[4:])
	if err == nil && len(board) > maxBoardBytes {
		err = errLargeBoard
	}
	if err == nil {
		s.board, err = decodeBoardState(board)
	}
	if err != nil {
		return nil, fmt.Errorf("its machine state is malformed: %w", err)
	}
	return s, nil
}

// CheckHost reports why this host's processor cannot go on from a snapshot. It runs no guest.
func CheckHost(s *snapshot.Snapshot) error {
	state, err := decodeState(s.State())
	if err != nil {
		return err
	}
	m, err := New(Config{Memory: MinMemory, CPUs: s.Info().CPUs})
	if err != nil {
		return err
	}
	if err = m.cpus.Check(state.cpus, guestkind.Of(s.Info().Workload) == guestkind.Linux); err != nil {
		err = fmt.Errorf("%w: %w", ErrUnfit, err)
	}
	return errors.Join(err, m.Close())
}

// Validate checks that the machine state of a snapshot from elsewhere can be read,
// and agrees with its Info. Whether this host can run it is for Restore to say.
func Validate(s *snapshot.Snapshot) error {
	state, err := decodeState(s.State())
	if err != nil {
		return err
	}
	if count, baseline := state.cpus.Shape(); count != s.Info().CPUs || baseline != s.Info().CPU {
		return errors.New("its machine state has other vCPUs than it claims")
	}
	return nil
}
