package peer

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/guest/workload"
	"github.com/ramify-vmm/ramify/snapshot"
	"github.com/ramify-vmm/ramify/vmm"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/record"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/spec"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/store"
	"github.com/ramify-vmm/ramify/vmm/internal/hostio"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// roomyHost has a place for any VM, and gets no further.
type roomyHost struct {
	Host
	Arrival
}

func (h roomyHost) Reserve(context.Context, string, VM, api.ArrivalRequest) (Arrival, error) {
	return h, nil
}
func (roomyHost) Room() int64 { return 1 << 30 }
func (roomyHost) Close()      {}

func newService(t *testing.T) *Service {
	st := must(store.Open(t.TempDir(), slog.New(slog.DiscardHandler)))
	t.Cleanup(func() { _ = st.Close() }) // nothing is read from it again
	return New(t.TempDir(), st, hostio.LoopbackOnly(hostio.LocalNetwork()))
}

// firstRound returns the target's word on a snapshot that is sent while its guest runs.
func firstRound(t *testing.T, snap *snapshot.Snapshot) error {
	target := newService(t)
	grant := must(target.Expect(api.ArrivalRequest{}, func() {})).Grant
	served := make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		defer close(served)
		// The response comes second, or the server could read ahead into the source's first message.
		conn, _, _ := http.NewResponseController(w).Hijack()
		fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", Protocol)
		_ = target.Serve(t.Context(), conn, grant, roomyHost{}) // the source is told
	}))
	defer server.Close()
	vm := VM{ID: spec.NewID(), Spec: spec.Spec{Machine: spec.Machine{}.WithInfo(snap.Info())}}
	out := must(newService(t).Offer(t.Context(), record.Departure{URL: server.URL, Grant: grant}, vm, false))
	defer func() { out.Close(); <-served }()
	return out.Send(t.Context(), snap)
}

func TestAnUnfitProcessorIsRefusedWhileTheGuestRuns(t *testing.T) {
	program := must(workload.Parse("idle"))
	kernel := must(workload.File(workload.Build(program, vmm.MinMemory)))
	defer kernel.Close()
	m := must(vmm.New(vmm.Config{Memory: vmm.MinMemory, Devices: []func(*dirtylog.Memory) vmm.Device{func(mem *dirtylog.Memory) vmm.Device { return workload.NewDevice(mem) }}}))
	defer m.Close()
	if err := m.Boot(t.Context(), vmm.Guest{Kernel: kernel, Workload: "idle"}); err != nil {
		t.Fatal(err)
	}
	fit, _, err := m.Snapshot(t.Context(), vmm.SnapshotOptions{})
	if err := firstRound(t, must(fit, err)); err != nil {
		t.Fatal(err)
	}
	// These begin the two vendors' names in CPUID.
	state := bytes.ReplaceAll(bytes.ReplaceAll(fit.State(), []byte("Auth"), []byte("Cent")), []byte("Genu"), []byte("Cent"))
	unfit := must(snapshot.NewBuilder(fit, nil, nil).Finish(t.Context(), snapshot.Machine{
		CPUs: 1, Workload: "idle", State: state, DirtyMemory: dirtylog.NewSet(0), DirtyDisk: dirtylog.NewSet(0),
	}))
	if err := firstRound(t, unfit); err == nil || !strings.Contains(err.Error(), "a processor like the first") {
		t.Errorf("the first round has ended with %v", err)
	}
}
