package cli

import (
	"os"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/tests/oldlinux"
)

type selftestReport struct {
	Machine     struct{ Kernel string }
	GuestKernel string `json:"guest_kernel"`
	Cases       []struct {
		Tracker, Result, Reason string
		ClockSource             string `json:"clock_source"`
		PauseMicros             int64  `json:"pause_us"`
	}
}

// selftestHome fails the test if anything is left in the temporary directory or the user's home.
func selftestHome(t *testing.T, env ...string) harness.CLI {
	tmp := t.TempDir()
	r := harness.New(t, harness.Linux, append(env, "TMPDIR="+tmp)...)
	t.Cleanup(func() {
		left, err := os.ReadDir(tmp)
		if _, homeErr := os.Stat(r.Dir); err != nil || len(left) > 0 || homeErr == nil {
			t.Errorf("the test left the files %v (%v); the user's home gives %v", left, err, homeErr)
		}
		wantNoProcesses(r, "the test")
	})
	return r
}

func TestSelftestPassesWithEveryTracker(t *testing.T) {
	t.Parallel()
	report := harness.MustJSON[selftestReport](selftestHome(t), "selftest", "--cpus", "1")
	if len(report.Cases) != len(dirtylog.Methods()) || report.GuestKernel == "" || report.Machine.Kernel != oldlinux.Running() {
		t.Fatalf("the report is %+v", report)
	}
	for _, c := range report.Cases {
		if c.Result == "unavailable" && oldlinux.Lacks(oldlinux.Running(), c.Tracker) {
			continue
		}
		if c.Result != "ok" || c.PauseMicros <= 0 || c.ClockSource == "" {
			t.Errorf("the case %+v", c)
		}
	}
}

func TestSelftestReportsAFailure(t *testing.T) {
	t.Parallel()
	r := selftestHome(t, "RAMIFY_BOOT_TIMEOUT=1ms")
	result := r.Try("selftest", "--tracker", "Bitmap, manual")
	if result.Code != 1 || strings.Count(result.Stdout, "FAIL: boot: ") != 4 || !strings.Contains(result.Stdout, oldlinux.Running()) {
		t.Error(result)
	}
	for flag, want := range map[string]string{"--tracker=rign": "choose one of", "--cpus=0": "vCPUs, not 0", "--url=http://127.0.0.1:1": "without --url"} {
		if result := r.Try("selftest", flag); result.Code != 1 || result.Stdout != "" || !strings.Contains(result.Stderr, want) {
			t.Error(result)
		}
	}
}
