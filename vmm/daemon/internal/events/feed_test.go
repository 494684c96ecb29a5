package events

import (
	"testing"

	"github.com/ramify-vmm/ramify/tests/capped"
)

func TestAFollowerThatFallsBehindIsToldAndHoldsUpNobody(t *testing.T) {
	capped.Guard(t)
	var f Feed
	slow, stop := f.Follow()
	defer stop()
	for range feedBacklog + 2 {
		f.Observe(t.Context(), Event{Kind: SandboxCreated})
	}
	heard := 0
	for range slow {
		heard++
	}
	if heard != feedBacklog {
		t.Errorf("it has heard %d events before the end", heard)
	}
}
