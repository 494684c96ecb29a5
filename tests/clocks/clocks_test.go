// Package clocks checks time and identity from inside a Linux guest.
package clocks

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

var suspension = flag.Duration("suspension", 10*time.Second, "how long the guest stays suspended")

const clockSources = "/sys/devices/system/clocksource/clocksource0/"

// A reading is the guest's clocks at some instant between requested and responded.
type reading struct {
	tsc, clock           int64
	requested, responded time.Time
}

type observer struct {
	harness.CLI
	kHz float64
}

func (o observer) read(vm string) reading {
	o.T.Helper()
	r := reading{requested: time.Now()}
	out := o.Must("exec", vm, "--", "/probe", "read")
	r.responded = time.Now()
	var wall, backwards int64
	if _, err := fmt.Sscan(out, &r.tsc, &r.clock, &wall, &backwards); err != nil {
		o.T.Fatalf("the probe printed %q: %v", out, err)
	}
	if backwards > 0 {
		o.T.Errorf("in %s a clock went back, or the vCPUs were apart, %d times", vm, backwards)
	}
	if at := time.Unix(0, wall); at.Before(r.requested.Add(-time.Second)) || at.After(r.responded.Add(time.Second)) {
		o.T.Errorf("the wall clock of %s read %v between %v and %v", vm, at, r.requested, r.responded)
	}
	return r
}

// follows checks the clocks of vm against an earlier reading in its lineage,
// which has since spent at least the time stood as a snapshot.
func (o observer) follows(vm string, earlier reading, stood time.Duration) reading {
	o.T.Helper()
	now := o.read(vm)
	passed, most := time.Duration(now.clock-earlier.clock), now.responded.Sub(earlier.requested)-stood
	if passed <= 0 || passed > most {
		o.T.Errorf("in %s kvmclock moved by %v, and the guest can have run for %v", vm, passed, most)
	}
	// KVM counts frequencies within 250 ppm as the same.
	byTSC := time.Duration(float64(now.tsc-earlier.tsc) / o.kHz * 1e6)
	if (byTSC - passed).Abs() > 2*time.Millisecond+passed/4000 {
		o.T.Errorf("in %s the TSC moved by %v and kvmclock by %v", vm, byTSC, passed)
	}
	o.T.Logf("%s: kvmclock +%v of at most %v; the TSC differs by %v", vm, passed, most, byTSC-passed)
	return now
}

// probePath builds the probe, unless a host without a compiler was given one.
func probePath(t *testing.T) string {
	if path := os.Getenv("RAMIFY_TEST_CLOCK_PROBE"); path != "" {
		return path
	}
	path := filepath.Join(t.TempDir(), "probe")
	if err := harness.BuildForGuest(t.Context(), path, "./probe"); err != nil {
		t.Fatal(err)
	}
	return path
}

func bootWatched(t *testing.T) observer {
	o := observer{CLI: harness.New(t, harness.Linux, "RAMIFY_KERNEL="+os.Getenv("RAMIFY_KERNEL"))}
	probe, err := os.Open(probePath(t))
	if err != nil {
		t.Fatal(err)
	}
	defer probe.Close()
	o.Must("boot", "--name", "a", "--mem", "128M", "--cpus", "2", "--cold")
	if result := o.Feed(probe, "exec", "-i", "a", "--", "sh", "-c", "cat >/probe; chmod +x /probe"); result.Code != 0 {
		t.Fatal(result)
	}
	// With kvmclock as the source, the probe's two clocks are independent.
	frequency := o.Sh("a", "echo kvm-clock >"+clockSources+"current_clocksource; /probe watch >/dev/null 2>&1 &\n"+
		"sed -n 's/^cpu MHz.*: //p' /proc/cpuinfo")
	if _, err := fmt.Sscan(frequency, &o.kHz); err != nil {
		t.Fatalf("the guest's frequency is %q", frequency)
	}
	o.kHz *= 1000
	return o
}

func TestClocksGoOnFromTheCapturedInstant(t *testing.T) {
	o := bootWatched(t)
	sources := "cat " + clockSources + "current_clocksource " + clockSources + "available_clocksource"
	sourcesAtBoot := o.Sh("a", sources)
	// Linux 6.1 may presume this from CPUID, before it has read them, and then offers no TSC.
	const presumption = "TSCs unsynchronized"
	presumed := strings.Contains(o.Sh("a", "dmesg"), presumption)

	first := o.read("a")
	bootID := o.Sh("a", "cat /proc/sys/kernel/random/boot_id")
	o.startDrawing("a")
	child := o.Must("branch", "a", "--tag", "early")
	tagged := time.Now()
	draws := append(o.draws(child), bootID)
	o.follows("a", first, 0)
	o.Must("rm", "a")
	before := o.follows(child, first, 0)

	// A new daemon means a new emulated host, whose TSC starts again.
	o.Must("suspend", child, "--tag", "asleep")
	suspended := time.Now()
	o.Must("shutdown")
	o.Must("ls")
	time.Sleep(*suspension - time.Since(suspended))
	stood := time.Since(suspended)
	o.Must("resume", "asleep", "--name", "b")
	o.follows("b", before, stood)

	stood = time.Since(tagged)
	o.Must("rollback", "b", "early")
	o.wantDistinct(append(draws, o.draws("b")...))
	before = o.follows("b", first, stood)

	o.Must("snapshot", "create", "b", "long-pause", "--mode", "full")
	o.follows("b", before, 0)

	if now := o.Sh("b", sources); now != sourcesAtBoot || !presumed && !strings.Contains(now, "tsc") {
		t.Errorf("the clock sources were %q and are %q", sourcesAtBoot, now)
	}
	if log := o.Sh("b", "dmesg | grep -iE 'stall|lockup|unstable|skew|] WARNING:' | grep -v '"+presumption+"' || true"); log != "" {
		t.Errorf("the guest logged:\n%s", log)
	}

	// The clock and the identity are set in one call. If that fails, nobody gets the VM.
	o.Sh("b", "rm /run/ramify/identity; mkdir -p /run/ramify/identity/in-the-way")
	o.Must("suspend", "b", "--tag", "stuck")
	if result := o.Try("resume", "stuck"); result.Code == 0 || result.Stdout != "" || !strings.Contains(result.Stderr, "identity") {
		t.Errorf("a guest that cannot be renewed gave %v", result)
	}
	for _, vm := range harness.MustJSON[[]api.Sandbox](o.CLI, "ls") {
		if vm.State != api.StateSuspended {
			t.Errorf("the failed resume left %+v", vm)
		}
	}
}
