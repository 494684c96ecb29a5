//go:build linuxguest

package sandbox

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/outside"
)

// fileHost serves the files that the test's wrapper has prepared.
type fileHost struct{ outside.Host }

func (fileHost) Prepare(_ context.Context, asset string, _ func(string)) (string, error) {
	return asset, nil
}

func (fileHost) Open(_ context.Context, asset string) (io.ReadCloser, error) {
	kind, _, _ := strings.Cut(asset, "/")
	return os.Open(os.Getenv("RAMIFY_TEST_" + strings.ToUpper(kind)))
}

func (r *rig) sh(vm, script string, env ...string) string {
	r.t.Helper()
	return r.run(vm, wire.Command{Args: []string{"sh", "-c", script}, Env: env})
}

func TestLinuxPool(t *testing.T) {
	r := newRig(t, Config{Host: fileHost{}})
	r.pool(api.PoolRequest{Name: "p", Warm: 2})
	time.Sleep(3 * time.Second) // so that a clock which was not stepped is behind

	seen := map[string]bool{}
	var s api.Sandbox
	for _, name := range []string{"", "web"} {
		s = r.create(api.CreateRequest{Name: name, Env: []string{"A=own", "B=own"}})
		if s.Origin != api.OriginPool || s.DiskBytes != defaultDisk {
			t.Fatalf("got %+v", s)
		}
		before := time.Now().Unix()
		fields := strings.Fields(r.sh(s.ID, "hostname; date +%s; cat /etc/machine-id; echo $A $B", "B=call"))
		clock, err := strconv.ParseInt(fields[1], 10, 64)
		must(t, err)
		if fields[0] != s.Name || clock < before-1 || seen[fields[2]] || fields[3] != "own" || fields[4] != "call" {
			t.Errorf("%s at %d says %q", s.Name, before, fields)
		}
		seen[fields[2]] = true
	}

	err := r.WithAgent(t.Context(), s.ID, func(ctx context.Context, agent wire.Client) error {
		return agent.ReadFile(ctx, "/missing", io.Discard)
	})
	if !errors.Is(err, ErrInvalid) || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}

	job, err := r.StartJob(t.Context(), s.ID, wire.Command{Args: []string{"sleep", "1000"}})
	must(t, err)
	v, err := r.find(s.ID)
	must(t, err)
	must(t, r.suspendIdle(t.Context(), v))
	must(t, r.WithAgent(t.Context(), s.ID, func(ctx context.Context, agent wire.Client) error {
		_, err := agent.KillJob(ctx, job.ID)
		return err
	}))
	must(t, r.suspendIdle(t.Context(), v))
	if e := r.await(SandboxEnded); e.Reason != api.EndIdle || e.Tag != "web" {
		t.Errorf("with its job done, the VM ended so: %+v", e)
	}
}
