package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/ramify-vmm/ramify/vmm/internal/netio"
)

// connectTimeout is how long a guest may take to accept a connection or refuse it.
const connectTimeout = 30 * time.Second

// connect hands a client to the guest. The VM is not idle until wait has returned.
func (e *Endpoint) connect(ctx context.Context, port uint16, client net.Conn) (wait func(context.Context), err error) {
	e.mu.Lock()
	g := e.guest
	e.mu.Unlock()
	done := g.Use()
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	ended, err := g.Worker.Connect(ctx, port, client)
	if err != nil {
		done()
		return nil, fmt.Errorf("connect to port %d of VM %s: %w", port, g.Hostname, err)
	}
	return func(ctx context.Context) {
		defer done()
		ended(ctx)
	}, nil
}

// Serve hands a client to a TCP port of the attached guest, and returns when their connection has ended.
func (e *Endpoint) Serve(ctx context.Context, port uint16, client net.Conn) error {
	wait, err := e.connect(ctx, port, client)
	if err == nil {
		wait(ctx)
	}
	return err
}

// Dial connects to a TCP port of the attached guest, published or not. ctx bounds only the connecting.
func (e *Endpoint) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	ours, theirs, err := netio.TCPPair()
	if err != nil {
		return nil, err
	}
	wait, err := e.connect(ctx, port, theirs)
	if err != nil {
		return nil, errors.Join(err, ours.Close())
	}
	e.s.tasks.Go(func() { wait(e.s.tasks) })
	return ours, nil
}
