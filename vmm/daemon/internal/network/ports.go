package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// maxClients is how many connections to one published port are served at once. More wait to be accepted.
const maxClients = 512

// Ports are those that one VM publishes. They are safe for concurrent use.
type Ports struct {
	s *Service

	mu        sync.Mutex
	listeners []*portListener                         // guarded by mu
	handle    func(context.Context, uint16, net.Conn) // guarded by mu; nil before Serve
	closed    bool                                    // guarded by mu
}

// NewPorts returns a set with no ports.
func (s *Service) NewPorts() *Ports { return &Ports{s: s} }

// A portListener is a published port.
type portListener struct {
	net.Listener
	host      netip.AddrPort
	guestPort atomic.Uint32
	close     func() // may be called again
}

func (s *Service) listen(ctx context.Context, p api.Port) (*portListener, error) {
	if s.host == nil {
		return nil, errors.New("this daemon has no network")
	}
	listener, err := s.host.Listen(ctx, p.Host)
	if err != nil {
		return nil, err
	}
	l := &portListener{Listener: listener}
	if l.host, err = netip.ParseAddrPort(listener.Addr().String()); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	s.countServed(l.host.Port(), 1)
	l.close = sync.OnceFunc(func() {
		_ = listener.Close() // it has nothing to flush
		s.countServed(l.host.Port(), -1)
	})
	return l, nil
}

// Publish makes these the VM's ports, and returns them with the host's ports that they got.
// A port that is published already keeps its listener. The first so many must be had as they are,
// or nothing changes. Each of the others is one that the VM had before: it moves if another program
// has taken it meanwhile, and if that fails too the result lacks it.
func (p *Ports) Publish(ctx context.Context, wanted []api.Port, exact int) (ports []api.Port, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(wanted) > 0 && p.closed {
		return nil, net.ErrClosed
	}
	var listeners, opened []*portListener
	for i, port := range wanted {
		l := p.listenerFor(port, listeners)
		if l == nil {
			var failure error
			if l, failure = p.s.listen(ctx, port); failure != nil && i >= exact && port.Host.Port() != 0 {
				p.s.log.Warn("a published port has to move", "error", failure)
				l, failure = p.s.listen(ctx, spec.AnyHostPort(port))
			}
			if failure != nil {
				if err = errors.Join(err, fmt.Errorf("publish the guest's port %d: %w", port.Guest, failure)); i >= exact {
					continue
				}
				closeAllBut(opened, nil)
				return nil, err
			}
			opened = append(opened, l)
		}
		listeners, ports = append(listeners, l), append(ports, api.Port{Host: l.host, Guest: port.Guest})
	}
	closeAllBut(p.listeners, listeners)
	p.listeners = listeners
	for i, l := range listeners {
		if l.guestPort.Store(uint32(ports[i].Guest)); p.handle != nil && slices.Contains(opened, l) {
			p.serve(l)
		}
	}
	return ports, err
}

// listenerFor needs mu. It returns one of the present listeners that is not taken, or nil.
func (p *Ports) listenerFor(port api.Port, taken []*portListener) *portListener {
	for _, l := range p.listeners {
		anyPort := port.Host.Port() == 0 && port.Host.Addr() == l.host.Addr() && uint32(port.Guest) == l.guestPort.Load()
		if (anyPort || port.Host == l.host) && !slices.Contains(taken, l) {
			return l
		}
	}
	return nil
}

func closeAllBut(listeners, kept []*portListener) {
	for _, l := range listeners {
		if !slices.Contains(kept, l) {
			l.close()
		}
	}
}

// Serve begins to accept connections. A later call changes nothing.
func (p *Ports) Serve(handle func(ctx context.Context, guestPort uint16, client net.Conn)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.handle == nil {
		p.handle = handle
		for _, l := range p.listeners {
			p.serve(l)
		}
	}
}

// serve needs mu.
func (p *Ports) serve(l *portListener) {
	handle := p.handle
	p.s.tasks.Go(func() {
		defer context.AfterFunc(p.s.tasks, l.close)()
		p.s.acceptAll(p.s.tasks, l, func(client net.Conn) { handle(p.s.tasks, uint16(l.guestPort.Load()), client) })
	})
}

// Close frees the ports. It may be called again.
func (p *Ports) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	closeAllBut(p.listeners, nil)
}

// acceptAll returns when the listener is closed.
func (s *Service) acceptAll(ctx context.Context, l net.Listener, serve func(net.Conn)) {
	clients := make(chan struct{}, maxClients)
	for {
		clients <- struct{}{}
		client, err := l.Accept()
		if err != nil {
			if <-clients; errors.Is(err, net.ErrClosed) || !syncutil.Sleep(ctx, retryWait) {
				return
			}
			continue
		}
		s.tasks.Go(func() {
			defer func() { <-clients }()
			serve(client)
		})
	}
}
