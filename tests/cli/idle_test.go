package cli

import (
	"net"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

func TestUseWakesAnIdleVM(t *testing.T) {
	t.Parallel()
	r := shared.For(t)
	vm := boot(r, "-p", "80", "--idle", "1s")
	r.Sh(vm.ID, "mkdir /www; echo awake >/www/state; httpd -h /www")
	awaitIdle := func() {
		ctx := harness.Context(t)
		c := r.Client()
		defer c.Close()
		// To follow it would be to use it.
		for now, err := c.Sandbox(ctx, vm.ID); now.State != api.StateSuspended; now, err = c.Sandbox(ctx, vm.ID) {
			succeed(t, err)
		}
	}
	awaitIdle()
	equal(t, "the page", fetch(t, vm.Ports[0], "/state"), "awake")
	awaitIdle()
	equal(t, "the server", r.Sh(vm.ID, "wget -qO- localhost/state"), "awake")
	awaitIdle()
	r.Must("rm", vm.ID)
	if conn, err := net.Dial("tcp", vm.Ports[0].Host.String()); err == nil {
		_ = conn.Close()
		t.Error("its port is still open")
	}
}
