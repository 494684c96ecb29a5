package netstack

import (
	"context"
	"math"
	"net"
	"sync"
	"time"

	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
	"gvisor.dev/gvisor/pkg/tcpip/transport/udp"
	"gvisor.dev/gvisor/pkg/waiter"
)

const (
	maxFlows = 256
	// A flow ends after this long without a datagram. Each DNS query is a flow of its own.
	flowIdle    = time.Minute
	dnsFlowIdle = 5 * time.Second
)

// forwardUDP runs on the device's goroutine. Past the limit, the guest hears that the port is unreachable.
func (s *session) forwardUDP(request *udp.ForwarderRequest) (handled bool) {
	if _, ok := s.flows.take(maxFlows); !ok {
		return false
	}
	// The endpoint holds the datagrams that come while the broker decides.
	var events waiter.Queue
	guest, err := request.CreateEndpoint(&events)
	if err != nil {
		s.flows.free()
		return false
	}
	go func() {
		defer s.flows.free()
		s.relay(gonet.NewUDPConn(&events, guest), request.ID())
	}()
	return true
}

func (s *session) relay(guest net.Conn, id stack.TransportEndpointID) {
	host, err := s.dial("udp", id)
	if err != nil {
		_ = guest.Close() // it cannot fail
		return
	}
	limit := flowIdle
	if id.LocalPort == dnsPort {
		limit = dnsFlowIdle
	}
	ctx, end := context.WithCancel(s.life)
	defer end()
	idle := time.AfterFunc(limit, end)
	defer idle.Stop()
	var pumps sync.WaitGroup
	carry := func(to, from net.Conn) {
		defer end()
		datagram := make([]byte, math.MaxUint16)
		for {
			n, err := from.Read(datagram)
			if err != nil {
				return
			}
			idle.Reset(limit)
			_, _ = to.Write(datagram[:n]) // a datagram may be lost
		}
	}
	pumps.Go(func() { carry(host, guest) })
	pumps.Go(func() { carry(guest, host) })
	<-ctx.Done()
	_, _ = host.Close(), guest.Close() // nothing is owed to either
	pumps.Wait()
}
