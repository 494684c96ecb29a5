package vmm

import (
	"context"
	"fmt"
	"io"
	"sync"

	"github.com/ramify-vmm/ramify/guest/wire"
)

// Agent returns a client for the agent in a Linux guest. Its calls wait until
// the agent has announced itself, and while the machine is paused.
func (m *Machine) Agent() wire.Client { return wire.Client{Dial: m.dialAgent} }

func (m *Machine) dialAgent(ctx context.Context) (io.ReadWriteCloser, error) {
	select {
	case <-m.board.announced.wait():
	case <-m.life.Done():
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for the guest's agent to start: %w", ctx.Err())
	}
	conn, err := m.board.vsock.Dial(ctx, wire.Port)
	if err != nil && m.life.Err() != nil {
		return nil, context.Cause(m.life)
	}
	return conn, err
}

// A latch is a flag that can be waited for. The zero value is unset.
type latch struct {
	mu     sync.Mutex
	on     bool          // guarded by mu
	signal chan struct{} // guarded by mu; closed while on
}

func (l *latch) set(on bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case on && !l.on:
		close(l.channel())
	case !on && l.on:
		l.signal = nil
	}
	l.on = on
}

func (l *latch) get() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.on
}

func (l *latch) wait() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.channel()
}

func (l *latch) channel() chan struct{} {
	if l.signal == nil {
		l.signal = make(chan struct{})
	}
	return l.signal
}
