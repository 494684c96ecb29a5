package emuhost

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"

	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
)

// A netProxy serves remoteNetwork's calls on the relay's side. Writes fail only when the caller has gone.
type netProxy struct {
	listeners sync.Map // of net.Listener, by address
}

func (s *netProxy) serve(ctx context.Context, network hostio.Network, req request, c *conn) {
	if network == nil {
		_ = writeOutcome(c, "", errors.New("the relay offers no network"))
		return
	}
	wanted, stop := c.untilHangUp(ctx)
	defer stop()
	addr, _ := netip.ParseAddrPort(req.Arg) // the network refuses an invalid one

	relayClient := func(join func(net.Conn, *conn), far net.Conn, err error) {
		if _ = writeOutcome(c, "", err); err == nil {
			defer context.AfterFunc(ctx, func() { _ = far.Close() })()
			join(far, c)
		}
	}
	list := func(items any, err error) {
		value, _ := json.Marshal(items) // bytes, names and addresses always encode
		_ = writeOutcome(c, string(value), err)
	}
	switch req.Op {
	case opDialTCP:
		far, err := network.Dial(wanted, "tcp", addr)
		relayClient(proxyTCP, far, err)
	case opDialUDP:
		far, err := network.Dial(wanted, "udp", addr)
		relayClient(proxyDatagrams, far, err)
	case opAccept:
		far, err := s.accept(req.Arg)
		relayClient(proxyTCP, far, err)
	case opResolve:
		list(resolve(wanted, network, req.Arg))
	case opSearchNames:
		list(network.SearchNames(wanted, req.Arg))
	case opAddresses:
		list(network.Addresses(wanted))
	case opListen:
		s.listen(wanted, network, addr, c)
	}
}

func resolve(ctx context.Context, network hostio.Network, arg string) (packed []byte, err error) {
	number, name, _ := strings.Cut(arg, " ")
	kind, err := strconv.ParseUint(number, 10, 16)
	if err != nil {
		return nil, err
	}
	response, err := network.Resolve(ctx, name, uint16(kind))
	if err != nil {
		return nil, err
	}
	return response.Pack()
}

func (s *netProxy) listen(ctx context.Context, network hostio.Network, addr netip.AddrPort, c *conn) {
	l, err := network.Listen(ctx, addr)
	if err != nil {
		_ = writeOutcome(c, "", err)
		return
	}
	defer l.Close()
	name := l.Addr().String()
	s.listeners.Store(name, l)
	defer s.listeners.Delete(name)
	_ = writeOutcome(c, name, nil)
	_, _ = io.Copy(io.Discard, c)
}

func (s *netProxy) accept(name string) (net.Conn, error) {
	l, ok := s.listeners.Load(name)
	if !ok {
		return nil, net.ErrClosed
	}
	return l.(net.Listener).Accept()
}
