package vmm

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/workload"
)

func loopMachine(t *testing.T, config Config, done func(error)) (m *Machine, device *workload.Repeater) {
	config.Devices = append(config.Devices, func(mem *dirtylog.Memory) Device {
		device = workload.NewRepeater(mem, done)
		return device
	})
	m, err := New(config)
	must(t, err)
	t.Cleanup(func() { must(t, m.Close()) })
	return m, device
}

func TestEachRunOfAResetLoopStartsFromTheSnapshot(t *testing.T) {
	for _, config := range []Config{{CPUs: 1, Tracker: dirtylog.Adaptive()}, {CPUs: 2}} {
		config.Memory = 64 << 20
		source := bootWorkload(t, "spin:1M", config)
		digest := source.do("sum")
		s, _ := source.snapshot(SnapshotOptions{})
		must(t, source.Close())

		var loop ResetLoop
		var failures error
		runs, responses := 0, 0
		m, device := loopMachine(t, config, func(err error) {
			failures = errors.Join(failures, err)
			responses++
			loop.Reset()
		})
		// A stale page, or a stale record of one, fails the next verify against the registers.
		commands := [][]string{{"touch", "64K"}, {"verify"}, {"touch", "16K", "2M"}, {"verify"}}
		total := scaled(protectEvery+8, 12)
		must(t, loop.Run(testContext(t), m, s, func() bool {
			if runs == total {
				return false
			}
			command := commands[runs%len(commands)]
			runs++
			failures = errors.Join(failures, device.Set(command[0], command[1:]...), device.Post())
			return true
		}))
		if failures != nil || responses != total {
			t.Fatalf("%d responses to %d runs: %v", responses, total, failures)
		}
		loop.Reset() // does nothing now
		after, _, err := m.Snapshot(testContext(t), SnapshotOptions{Verify: true})
		must(t, err)
		child := resume(t, after)
		must(t, errors.Join(after.Close(), m.Close()))
		if child.do("verify"); child.do("sum") != digest {
			t.Error("the guest has not gone on from the snapshot")
		}
		must(t, child.Close())
	}
}

func TestAResetLoopUndoesWritesToTheDisk(t *testing.T) {
	source := newTestMachine(t, Config{Memory: 64 << 20})
	source.bootWorkload("spin", fileWith(t, bytes.Repeat([]byte("a"), 1<<20)))
	s, _ := source.snapshot(SnapshotOptions{})
	must(t, source.Close())
	var loop ResetLoop
	m, _ := loopMachine(t, Config{Memory: 64 << 20}, func(error) {})
	write, discard := func() error { _, err := m.disk.WriteAt([]byte("b"), 0); return err }, func() error { return m.disk.Zero(0, 4096) }
	steps, seen := []func() error{nil, write, nil, nil, discard, write}, ""
	must(t, loop.Run(testContext(t), m, s, func() bool {
		var first [1]byte
		_, err := m.disk.ReadAt(first[:], 0)
		if seen += string(first[:]); err != nil || len(seen) > len(steps) {
			return false
		}
		go loop.Reset()
		step := steps[len(seen)-1]
		return step == nil || step() == nil
	}))
	if seen != "aaaaaaa" {
		t.Errorf("the runs found %q at the start of the disk", seen)
	}
}

func TestAResetLoopEndsWithItsContextOrItsMachine(t *testing.T) {
	source := bootWorkload(t, "spin", Config{Memory: 64 << 20})
	s, _ := source.snapshot(SnapshotOptions{})
	must(t, source.Close())
	var loop ResetLoop
	m, _ := loopMachine(t, Config{Memory: 64 << 20}, func(error) {})
	// The guest never responds, so other goroutines end its runs.
	run := func(ctx context.Context, end func()) error {
		runs := 0
		return loop.Run(ctx, m, s, func() bool {
			if runs++; runs < 20 {
				go loop.Reset()
			} else {
				go end()
			}
			return true
		})
	}
	ctx, cancel := context.WithCancel(testContext(t))
	defer cancel()
	if err := run(ctx, cancel); !errors.Is(err, context.Canceled) {
		t.Errorf("after a cancellation: %v", err)
	}
	wantError(t, run(testContext(t), func() { _ = m.Close() }), closedReason)
}
