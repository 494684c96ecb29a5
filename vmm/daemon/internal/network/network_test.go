package network

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/internal/broker"
	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
)

// fakeHost sends nothing anywhere.
type fakeHost struct{ hostio.Network }

var errDialled = errors.New("dialled")

func (fakeHost) Dial(context.Context, string, netip.AddrPort) (net.Conn, error) {
	return nil, errDialled
}
func (fakeHost) Addresses(context.Context) ([]netip.Addr, error) { return nil, nil }

// fakeWorker hands out each firewall that it is given, and counts those in use.
type fakeWorker struct {
	Worker
	firewalls chan broker.Dialer
	inUse     atomic.Int32
}

func (w *fakeWorker) Broker(ctx context.Context, firewall broker.Dialer) error {
	w.inUse.Add(1)
	defer w.inUse.Add(-1)
	w.firewalls <- firewall
	<-ctx.Done()
	return nil
}

func TestNewRulesTakeThePlaceOfTheOld(t *testing.T) {
	s := New(fakeHost{}, nil, nil, slog.New(slog.DiscardHandler))
	defer s.Stop()
	w, e := &fakeWorker{firewalls: make(chan broker.Dialer)}, s.NewEndpoint()
	rules := spec.Network{Egress: api.Egress{Net: api.NetPublic}}
	e.Attach(Guest{Worker: w, Rules: func() spec.Network { return rules }})
	allows := func() bool {
		_, err := (<-w.firewalls).Dial(t.Context(), "tcp", netip.MustParseAddrPort("93.184.215.14:80"))
		return errors.Is(err, errDialled)
	}
	if !allows() {
		t.Error("the first rules refuse a public address")
	}
	rules.Egress.Net = api.NetNone
	if e.ReloadRules(); allows() || w.inUse.Load() != 1 {
		t.Errorf("the new rules allow it, or %d firewalls are in use", w.inUse.Load())
	}
	e.Rename("new")
	if addrs, err := (<-w.firewalls).Resolve(t.Context(), "new"); err != nil || len(addrs) != 1 {
		t.Errorf("the new name resolves to %v, %v", addrs, err)
	}
}
