package emuhost

import (
	"context"
	"io"
	"net"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
)

// Inside is what a server on the emulated host has to work with.
type Inside struct {
	Dir       string                  // where the disk is mounted; all else is lost at power-off
	Listeners map[string]net.Listener // one for each of the relay's; their connections have CloseWrite
	Host      hostio.Host             // the relay's
	Network   hostio.Network          // the relay's
	Settings  []byte                  // the relay's
	Log       io.Writer               // reaches the relay's

	// OuterFree returns how many bytes the disk can still grow by. It is sparse, so its own file system does not know.
	OuterFree func(context.Context) (int64, error)
}

// A server is the inner end of the channel.
type server struct {
	inside  Inside                    // with Dir and Log
	setTime func(time.Duration) error // steps the wall clock
	serve   func(context.Context, Inside) error
}

// run serves on port and tells the relay the outcome. Its own error is about the channel alone.
func (s *server) run(port io.ReadWriteCloser) error {
	channel, err := newChannel(port, true)
	if err != nil {
		return err
	}
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer channel.close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	control, err := channel.open(request{Op: opControl})
	if err != nil {
		return err
	}
	var w hello
	if err := readJSON(control, frameHello, &w); err != nil {
		return err
	}
	tasks.Go(func() {
		control.awaitHangUp(ctx.Done())
		cancel()
	})

	clock := clock{channel: channel, step: s.setTime}
	if err := clock.set(); err != nil {
		return err
	}
	tasks.Go(func() { clock.keep(ctx, s.inside.Log) })

	inside := s.inside
	inside.Host, inside.Network, inside.Settings = remoteHost{channel}, remoteNetwork{channel}, w.Settings
	inside.OuterFree = remoteHost{channel}.outerFree
	inside.Listeners = make(map[string]net.Listener)
	listeners := make(map[string]*listener)
	for _, name := range w.Listeners {
		listeners[name] = newListener(name)
		inside.Listeners[name] = listeners[name]
	}
	tasks.Go(func() { dispatch(channel, listeners) })

	ready, err := channel.open(request{Op: opReady})
	if err != nil {
		return err
	}
	_ = ready.Close()
	return finish(channel, s.serve(ctx, inside))
}

// finish reports the outcome and waits for the relay to have read it. The port keeps order, so the relay then holds every
// byte that was written before.
func finish(channel *channel, result error) error {
	c, err := channel.open(request{Op: opFinish})
	if err != nil {
		return err
	}
	if err := writeOutcome(c, "", result); err != nil {
		return err
	}
	c.awaitHangUp(nil)
	return nil
}

// dispatch hands each connection to its listener until the channel closes.
func dispatch(channel *channel, listeners map[string]*listener) {
	var tasks sync.WaitGroup
	for {
		c, err := channel.accept()
		if err != nil {
			break
		}
		tasks.Go(func() {
			var req request
			if readJSON(c, frameRequest, &req) != nil || listeners[req.Arg] == nil {
				_ = c.Close()
				return
			}
			listeners[req.Arg].enqueue(c)
		})
	}
	for _, l := range listeners {
		_ = l.Close()
	}
	tasks.Wait()
}

// A listener yields the connections that the relay accepted on its listener of the same name.
type listener struct {
	name    address
	conns   chan net.Conn
	closed  chan struct{}
	closing sync.Once
}

func newListener(name string) *listener {
	return &listener{name: address(name), conns: make(chan net.Conn), closed: make(chan struct{})}
}

func (l *listener) enqueue(c net.Conn) {
	select {
	case l.conns <- c:
	case <-l.closed:
		_ = c.Close()
	}
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return nil
}

func (l *listener) Addr() net.Addr { return l.name }

type address string

func (address) Network() string  { return "relay" }
func (a address) String() string { return string(a) }
