package peer

import (
	"context"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
)

// noNetwork connects to nothing.
type noNetwork struct{ hostio.Network }

func (noNetwork) Dial(context.Context, string, netip.AddrPort) (net.Conn, error) {
	return nil, errors.New("it was dialled")
}

func wantSettleError(t *testing.T, network hostio.Network, to record.Departure, phrase string) {
	t.Helper()
	arrived, err := New(t.TempDir(), nil, network).Settle(t.Context(), to, nil)
	if arrived || err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("%s gives %t and %v; want an error with %q", to.URL, arrived, err, phrase)
	}
}

func TestAnotherMachineIsReachedOnlyOverTLS(t *testing.T) {
	wantSettleError(t, noNetwork{}, record.Departure{URL: "http://192.0.2.1:8889"}, "only over TLS")
	wantSettleError(t, noNetwork{}, record.Departure{URL: "https://192.0.2.1:8889"}, "it was dialled")
}

func TestATargetIsVerifiedAndItsWordsStayText(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusNotFound)
		_, _ = w.Write([]byte(`{"error":"no \u001b[2J` + r.URL.Path + `"}`))
	}))
	defer server.Close()
	network, to := hostio.LoopbackOnly(hostio.LocalNetwork()), record.Departure{URL: server.URL + "/behind/a/proxy"}
	wantSettleError(t, network, to, "certificate")
	to.CA = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	wantSettleError(t, network, to, "[2J/behind/a/proxy/v1/arrivals (404)")
	if _, err := New(t.TempDir(), nil, network).Settle(t.Context(), to, nil); strings.Contains(err.Error(), "\x1b") {
		t.Errorf("the error has a control code: %q", err)
	}
}
