//go:build soak

package migrate

import (
	"testing"

	"github.com/ramify-vmm/ramify/tests/soak"
)

func TestSoakAWriterMovesAroundThreeDaemons(t *testing.T) { moveAround(t, soak.Count(t, 1000)) }
