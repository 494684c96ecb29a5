//go:build soak

package soak

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

const mib int64 = 1 << 20

// A run is one test's daemon. Its methods end the test when they fail.
type run struct {
	*testing.T
	home    *harness.Home
	daemon  *harness.Daemon
	api     *client.Client
	random  *rand.Rand
	started time.Time
}

func start(t *testing.T, kind harness.Kind, env ...string) *run {
	t.Helper()
	r := &run{T: t, home: harness.New(t, kind, env...).Home, random: Random(t), started: time.Now()}
	r.must(r.call(func(ctx context.Context) (err error) {
		r.daemon, err = r.home.Serve(ctx, nil)
		return err
	}))
	r.api = r.home.Client()
	t.Cleanup(r.api.Close)
	return r
}

func (r *run) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// call bounds one request.
func (r *run) call(request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(r.Context(), harness.Timeout)
	defer cancel()
	return request(ctx)
}

// figures logs the test's one line.
func (r *run) figures(format string, args ...any) {
	r.Helper()
	r.Logf("%s; %s on the %s host", fmt.Sprintf(format, args...), time.Since(r.started).Round(time.Second), r.home.Host)
}

func (r *run) chance(percent int) bool { return r.random.IntN(100) < percent }

func (r *run) create(req api.CreateRequest) (vms []api.Sandbox) {
	r.Helper()
	r.must(r.call(func(ctx context.Context) (err error) {
		vms, err = r.api.Create(ctx, req, nil)
		return err
	}))
	return vms
}

func (r *run) bootWorkload(spec string) api.Sandbox {
	r.Helper()
	return r.create(api.CreateRequest{Workload: spec, MemoryBytes: new(64 * mib)})[0]
}

func (r *run) resume(tag string) api.Sandbox {
	r.Helper()
	return r.create(api.CreateRequest{SnapshotTag: tag})[0]
}

func (r *run) branch(vm string, req api.BranchRequest) (b api.Branch) {
	r.Helper()
	r.must(r.call(func(ctx context.Context) (err error) {
		b, err = r.api.Branch(ctx, vm, req)
		return err
	}))
	if b.Verified != req.Verify || len(b.Sandboxes) != req.N {
		r.Fatalf("asked for %+v, and got %+v", req, b)
	}
	return b
}

func (r *run) remove(vm string) {
	r.Helper()
	r.must(r.call(func(ctx context.Context) error { return r.api.Remove(ctx, vm) }))
}

func (r *run) untag(tag string) {
	r.Helper()
	r.must(r.call(func(ctx context.Context) error { return r.api.RemoveSnapshot(ctx, tag) }))
}

// exec runs a command that must succeed.
func (r *run) exec(vm string, args ...string) string {
	r.Helper()
	var out, stderr strings.Builder
	r.must(r.call(func(ctx context.Context) error {
		exit, err := r.api.Exec(ctx, vm, client.Command{Args: args, Stdout: &out, Stderr: &stderr})
		if err == nil && exit.ExitCode != 0 {
			err = fmt.Errorf("%q in VM %s exited with %d: %s%s", args, vm, exit.ExitCode, &out, &stderr)
		}
		return err
	}))
	return strings.TrimSpace(out.String())
}

// writeArea is the part of a workload guest that writeRandomly writes to.
const writeArea = 8 * mib

// writeRandomly has a workload guest write up to 256 KiB somewhere, at times with gaps.
func (r *run) writeRandomly(vm string) {
	r.Helper()
	size := 1 + r.random.Int64N(64)
	offset := r.random.Int64N(writeArea/4096 - size)
	kib := func(pages int64) string { return fmt.Sprint(pages*4, "K") }
	r.exec(vm, "touch", kib(size), kib(offset), kib(1+r.random.Int64N(2)))
}

// mode is live, but for diff percent of diffs and a fifth as many full snapshots.
func (r *run) mode(diff int) string {
	switch n := r.random.IntN(500); {
	case n < diff:
		return "full"
	case n < 6*diff:
		return "diff"
	}
	return "live"
}

func (r *run) wantSoundStore() {
	r.Helper()
	r.must(r.call(func(ctx context.Context) error {
		v, err := r.api.Verify(ctx)
		if err == nil && !v.OK {
			err = fmt.Errorf("the store is damaged: %+v", v.Damage)
		}
		return err
	}))
}
