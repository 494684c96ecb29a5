package sandbox

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/bench"
)

func TestBenchLeavesTheUsersThingsAlone(t *testing.T) {
	r := workload(t)
	r.Must(line("boot %s --name mine", idleGuest)...)
	r.Must(line("snapshot create mine kept")...)
	r.Must(line("pool create warm %s --warm 1", idleGuest)...)
	userState := func() string {
		var tags []string
		for _, s := range harness.MustJSON[[]api.Snapshot](r, "snapshot", "ls") {
			tags = append(tags, s.Tag)
		}
		return names(r, "") + strings.Join(tags, " ") + r.Must("pool", "ls", "--json")
	}
	before := userState()

	load := harness.MustJSON[bench.Report](r, line("bench load %s -n 40 -c 8", idleGuest)...)
	if last := load.Series[len(load.Series)-1]; !load.Sound() || last.Name != "cycle" || last.Count != 40 || load.Host.Kind != r.Host {
		t.Errorf("load reported %+v", load)
	}
	contains(t, "first-exec", r.Must(line("bench first-exec %s -n 2 --csv", idleGuest)...),
		"cold boot,count,2", "resume,count,2", "pool claim / warm exec,met,")
	equal(t, "what the user has", userState(), before)

	cmd := r.Command(harness.Context(t), line("bench load %s -n 1000000 -c 8", idleGuest)...)
	var report strings.Builder
	cmd.Stdout = &report
	stderr, err := cmd.StderrPipe()
	check(t, errors.Join(err, cmd.Start()))
	for notices := bufio.NewScanner(stderr); notices.Scan() && !strings.Contains(notices.Text(), "running cycles"); {
	}
	check(t, cmd.Process.Signal(os.Interrupt))
	_, err = io.Copy(io.Discard, stderr)
	check(t, err)
	_ = cmd.Wait() // the code is checked below
	equal(t, "the exit code", cmd.ProcessState.ExitCode(), 130)
	contains(t, "the report", report.String(), "cut short")
	equal(t, "what the user has after an interruption", userState(), before)
}

// The figures are not checked, since other tests run meanwhile.
func TestTheBranchingSuitesMeasureAndVerify(t *testing.T) {
	r := workload(t)
	result := r.Try("bench", "quick", "--json")
	var reports []bench.Report
	if err := json.Unmarshal([]byte(result.Stdout), &reports); err != nil || len(reports) != len(bench.Quick()) {
		t.Fatalf("%d reports, %v: %s", len(reports), err, result)
	}
	for _, report := range reports {
		verified := slices.ContainsFunc(report.Checks, func(c bench.Check) bool { return c.OK && c.Name == "each timed snapshot verifies" })
		if !report.Complete || len(report.Series) == 0 || len(report.Targets) == 0 || !verified {
			t.Errorf("%s reported %+v\n%s", report.Suite, report, result.Stderr)
		}
	}

	store := harness.MustJSON[bench.Report](r, line("bench store --tags 1 --in-use 1M -n 1")...)
	if !store.Sound() || len(store.Targets) != 9 {
		t.Errorf("store reported %+v", store)
	}

	result = r.Try("bench", "size", "--tracker", "pml")
	equal(t, "the exit code", result.Code, 1)
	contains(t, "the error", result.Stderr, `no tracker "pml"`)
}
