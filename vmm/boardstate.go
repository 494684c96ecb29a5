package vmm

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/ramify-vmm/ramify/devices"
	"github.com/ramify-vmm/ramify/vmm/internal/machine/crng"
)

// boardState is stored as one JSON object, with a member for each slot.
type boardState struct {
	serial    devices.SerialState
	virtio    []any // by slot
	custom    [][]byte
	announced bool
	generator crng.Location
}

func newBoardState() boardState {
	s := boardState{virtio: make([]any, len(slots))}
	for i := range slots {
		s.virtio[i] = slots[i].newState()
	}
	return s
}

// members returns the keys of the JSON object, and a pointer to the value of each.
func (s *boardState) members() (keys []string, values []any) {
	keys = []string{"serial"}
	for i := range s.virtio {
		keys = append(keys, slots[i].name)
	}
	return append(keys, "custom", "announced", "generator"), slices.Concat([]any{&s.serial}, s.virtio, []any{&s.custom, &s.announced, &s.generator})
}

func (s *boardState) encode() ([]byte, error) {
	keys, values := s.members()
	out := []byte("{")
	for i, key := range keys {
		value, err := json.Marshal(values[i])
		if err != nil {
			return nil, err
		}
		out = fmt.Appendf(out, `"%s":%s,`, key, value)
	}
	out[len(out)-1] = '}'
	return out, nil
}

// decodeBoardState skips members that it does not know, as [json.Unmarshal] does.
func decodeBoardState(data []byte) (boardState, error) {
	s, decoder := newBoardState(), json.NewDecoder(bytes.NewReader(data))
	keys, values := s.members()
	if open, err := decoder.Token(); open != json.Delim('{') {
		return s, errors.Join(errors.New("the devices' state is no JSON object"), err)
	}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return s, err
		}
		key, _ := token.(string)
		var value any = new(json.RawMessage)
		if i := slices.Index(keys, key); i >= 0 {
			value = values[i]
		}
		if err := decoder.Decode(value); err != nil {
			return s, err
		}
	}
	if _, err := decoder.Token(); err != nil {
		return s, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return s, errors.New("data follows the devices' state")
	}
	return s, nil
}

// save runs inside the pause, into a state from newBoardState.
func (b *board) save(s *boardState) {
	s.serial, s.announced = b.serial.Save(), b.announced.get()
	for i, d := range b.virtio {
		slots[i].save(d, s.virtio[i])
	}
	for _, d := range b.custom {
		s.custom = append(s.custom, d.Save())
	}
}

func (b *board) check(s *boardState) error {
	if len(s.custom) > len(b.custom) {
		return fmt.Errorf("it has %d custom devices and the machine %d", len(s.custom), len(b.custom))
	}
	return nil
}

// restore must follow the interrupt controllers, since it drives the lines.
func (b *board) restore(s *boardState) error {
	b.announced.set(s.announced)
	err := b.serial.Restore(s.serial)
	for i, d := range b.virtio {
		err = errors.Join(err, slots[i].restore(d, s.virtio[i]))
	}
	for i, state := range s.custom {
		err = errors.Join(err, b.custom[i].Restore(bytes.Clone(state)))
	}
	return err
}
