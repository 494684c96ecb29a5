package vmm

import (
	"errors"

	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm/internal/cpu"
)

// ParseCPU checks a value for [Guest.CPU] and returns its usual spelling, which
// for the host's own processor is empty.
func ParseCPU(name string) (string, error) { return cpu.ParseBaseline(name) }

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
