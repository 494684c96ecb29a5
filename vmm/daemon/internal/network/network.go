// Package network is the daemon's side of each VM's network: it listens on published ports, and
// makes the connections that the guest's egress rules allow.
package network

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/egress"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/foreground"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/secrets"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/internal/broker"
	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

// retryWait follows a failure. No event says that a file descriptor is free again.
const retryWait = 100 * time.Millisecond

// A Service is safe for concurrent use.
//
// Lock order: the mu of an endpoint or of a VM's ports, then the service's.
type Service struct {
	host    hostio.Network
	secrets *secrets.Service
	log     *slog.Logger
	tasks   *syncutil.Tasks

	mu     sync.Mutex
	served map[uint16]int // the host's ports on which VMs or the daemon listen; guarded by mu
}

// New returns a service whose guests reach host, within their rules. With a nil host they reach
// nothing. The daemon's own TCP ports are guarded as published ports are.
func New(host hostio.Network, secrets *secrets.Service, daemonPorts []uint16, log *slog.Logger) *Service {
	s := &Service{host: host, secrets: secrets, log: log, tasks: syncutil.NewTasks(), served: map[uint16]int{}}
	for _, port := range daemonPorts {
		s.countServed(port, 1)
	}
	return s
}

// Stop ends every endpoint's work.
func (s *Service) Stop() { s.tasks.Stop() }

func (s *Service) countServed(port uint16, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.served[port] += n; s.served[port] == 0 {
		delete(s.served, port)
	}
}

func (s *Service) serves(port uint16) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.served[port] > 0
}

// A Worker is the part of a VM's worker that carries its traffic.
type Worker interface {
	Broker(context.Context, broker.Dialer) error
	Connect(ctx context.Context, port uint16, client net.Conn) (wait func(context.Context), err error)
}

// A Guest is the VM behind an endpoint.
type Guest struct {
	Worker       Worker
	ID, Hostname string
	// Rules returns the present egress rules, leases and secrets.
	Rules func() spec.Network
	// SaveLeases is given each new list before the guest hears of it.
	SaveLeases func([]egress.Lease)
	// Use keeps the VM from being idle until done is called.
	Use func() (done func())
}

// An Endpoint is the network of one guest. It is safe for concurrent use.
type Endpoint struct {
	s         *Service
	ctx       context.Context
	close     context.CancelFunc
	inspector *egress.Inspector

	mu         sync.Mutex
	guest      *Guest // guarded by mu; nil before Attach
	stopBroker func() // guarded by mu
}

// NewEndpoint returns an endpoint with no guest.
func (s *Service) NewEndpoint() *Endpoint {
	e := &Endpoint{s: s, stopBroker: func() {}}
	e.ctx, e.close = context.WithCancel(s.tasks)
	e.inspector = egress.NewInspector(e.ctx, s.tasks.Go)
	return e
}

// Attach begins to serve a guest. Until then its worker has no way out, so no packet can precede the rules.
func (e *Endpoint) Attach(g Guest) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.guest = &g
	e.startBroker()
}

// ReloadRules returns once no new connection or datagram is judged by the old rules. The worker
// then resets the open TCP connections that the new ones forbid.
func (e *Endpoint) ReloadRules() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stopBroker()
	e.startBroker()
}

// Rename changes the name that resolves to the guest's own address.
func (e *Endpoint) Rename(hostname string) {
	e.mu.Lock()
	renamed := *e.guest
	renamed.Hostname, e.guest = hostname, &renamed
	e.mu.Unlock()
	e.ReloadRules()
}

// Close ends the endpoint's work. It may be called again.
func (e *Endpoint) Close() { e.close() }

// startBroker needs mu.
func (e *Endpoint) startBroker() {
	if e.s.host == nil {
		return
	}
	g, rules := e.guest, e.guest.Rules()
	firewall, err := egress.NewFirewall(egress.Config{
		Rules: rules.Egress, Hostname: g.Hostname, Leases: rules.Leases, Remember: g.SaveLeases,
		Secrets: e.s.secrets.For(g.ID, g.Hostname, rules.Secrets),
		Serves:  e.s.serves, Network: e.s.host, Inspector: e.inspector, Log: e.s.log.With("vm", g.Hostname),
	})
	if err != nil {
		e.s.log.Error("a VM has no way out", "vm", g.Hostname, "error", err)
		return
	}
	ctx, cancel := context.WithCancel(e.ctx)
	done := make(chan struct{})
	e.stopBroker = func() {
		cancel()
		<-done
	}
	e.s.tasks.Go(func() {
		defer close(done)
		syncutil.Sleep(ctx, foreground.ResponseTime) // the guest's first connections wait, and are not lost
		e.s.broker(ctx, g, firewall)
	})
}

func (s *Service) broker(ctx context.Context, g *Guest, firewall *egress.Firewall) {
	// The connection can break while the worker lives, as when file descriptors run out.
	for wait := retryWait; ; wait = min(2*wait, time.Minute) {
		err := g.Worker.Broker(ctx, firewall)
		if !syncutil.Sleep(ctx, wait) {
			return
		}
		s.log.Warn("reconnecting a VM's network", "vm", g.Hostname, "error", err)
	}
}
