package worker

import (
	"context"
	"io"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/internal/guestkind"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
	"github.com/ramify-vmm/ramify/vmm/internal/workerrpc"
)

const (
	// dialsAhead is one connection for the wake, and one for the first command.
	// Opening one takes a guest about as long as a short call does.
	dialsAhead = 2
	// settleTime lets a guest finish with those, which it would else do in its
	// caller's time. No event says that it is idle.
	settleTime = 30 * time.Millisecond
)

// agent is the machine's agent, over a connection that is open already if there is one.
func (s *server) agent() wire.Client {
	return wire.Client{Dial: func(ctx context.Context) (io.ReadWriteCloser, error) {
		select {
		case conn := <-s.dialled:
			return conn, nil
		default:
			return s.machine.Agent().Dial(ctx)
		}
	}}
}

// closeDialled closes the connections that were opened ahead, as a restore breaks them.
func (s *server) closeDialled() {
	for {
		select {
		case conn := <-s.dialled:
			_ = conn.Close() // nothing was written through it
		default:
			return
		}
	}
}

func (s *server) park(ctx context.Context, _ *call, _ workerrpc.Empty) error {
	if s.kind() == guestkind.Linux {
		if err := s.dialAhead(ctx); err != nil {
			return err
		}
	}
	s.paused.Store(true)
	return s.machine.Pause(ctx)
}

func (s *server) stall(ctx context.Context, _ *call, request workerrpc.StallRequest) error {
	s.stalling.Lock()
	defer s.stalling.Unlock()
	if s.paused.Load() {
		return nil
	}
	if err := s.machine.Pause(ctx); err != nil {
		return err
	}
	syncutil.Sleep(ctx, request.Duration)
	return s.machine.Resume(context.WithoutCancel(ctx))
}

func (s *server) dialAhead(ctx context.Context) error {
	for len(s.dialled) < dialsAhead {
		conn, err := s.machine.Agent().Dial(ctx)
		if err != nil {
			return err
		}
		select {
		case s.dialled <- conn:
		default:
			_ = conn.Close() // another call has filled the place
		}
	}
	syncutil.Sleep(ctx, settleTime)
	return ctx.Err()
}

func (s *server) wake(ctx context.Context, c *call, request workerrpc.HandshakeRequest) error {
	if request.HoldFlushes {
		s.overlays.holdFlushes()
	}
	if err := s.machine.Resume(ctx); err != nil {
		return err
	}
	s.paused.Store(false)
	return s.handshake(ctx, c, request)
}
