package cli

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/doctor"
)

func serve(r harness.CLI, args ...string) *harness.Daemon {
	r.T.Helper()
	d, err := r.Serve(harness.Context(r.T), nil, args...)
	if err != nil {
		r.T.Fatal(err)
	}
	return d
}

func stop(t *testing.T, d *harness.Daemon) {
	t.Helper()
	if err := errors.Join(d.Process.Signal(syscall.SIGTERM), d.Wait()); err != nil {
		t.Fatalf("%v\n%s", err, d.Stderr())
	}
}

func TestDoctorStatusAndShutdownStartNothing(t *testing.T) {
	t.Parallel()
	r := harness.New(t, harness.Linux)
	host, _, err := doctor.Choose(t.Context(), doctor.Auto)
	if err != nil {
		t.Fatal(err)
	}
	contains(t, "the doctor's report", r.Must("doctor"), "ok", `picks "`+host+`"`)
	report := harness.MustJSON[doctor.Report](r, "doctor")
	equal(t, "the doctor's host", report.Host, host)
	for _, check := range report.Checks {
		if !check.OK && check.Remedy == "" {
			t.Errorf("a check failed and has no remedy: %+v", check)
		}
	}

	contains(t, "the status", r.Must("status"), "no daemon is running")
	equal(t, "running", harness.MustJSON[api.Status](r, "status").Running, false)
	r.Must("shutdown")
	if _, err := os.Stat(r.Dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the home was made: %v", err)
	}
}

func TestStatusDescribesTheDaemon(t *testing.T) {
	t.Parallel()
	r := harness.New(t, harness.Workload)
	d := serve(r)
	vm := r.Must("boot", "--workload", "idle")
	r.Must("snapshot", "create", vm[:6], "t")

	s := harness.MustJSON[api.Status](r, "status")
	if !s.Running || s.PID != d.Process.Pid || s.Host != r.Host || s.Home != r.Dir || s.RunningSandboxes != 1 || s.Snapshots != 1 {
		t.Errorf("the status is %+v", s)
	}
	contains(t, "the status", r.Must("status"), r.Host, r.Dir, "1 running")
	refused(t, r.Try("serve"), "already serves")

	r.Must("shutdown", "--discard")
	if err := d.Wait(); err != nil {
		t.Errorf("the daemon ended with %v", err)
	}
	wantNoProcesses(r, "shutdown")
}

// The fields are spelt out, since a test through package api would follow a renaming.
func TestEveryCommandPrintsJSON(t *testing.T) {
	t.Parallel()
	r := harness.New(t, harness.Workload)
	d := serve(r, "--json")
	directory := writeFiles(t, map[string][]byte{"file": []byte("content")})

	const sandbox, cost = "id name state pid origin ready_us", "tag children pause_us total_us dirty_pages"
	for _, c := range []struct {
		line   string
		array  bool
		fields string
	}{
		{"boot --workload touch:1M --name w", false, sandbox},
		{"exec w verify", false, "stdout stderr exit_code timed_out"},
		{"run --workload idle -- sum", false, "stdout stderr exit_code timed_out"},
		{"branch w -n 2 --tag t1", false, cost},
		{"ls", true, sandbox},
		{"logs w", false, "console"},
		{"snapshot create w t2", false, cost},
		{"snapshot ls", true, "tag stored_bytes own_bytes"},
		{"snapshot info t2", false, "tag layers ancestors"},
		{"snapshot diff t1 t2", false, "memory disk"},
		{"snapshot verify", false, "ok damage"},
		{"snapshot compact t2 flat", false, "tag layers"},
		{"snapshot rm t2 flat", false, "removed"},
		{"rollback w t1", false, sandbox + " tag total_us"},
		{"suspend w", false, cost},
		{"resume w", true, sandbox},
		{"rm w", false, "removed"},
		{"image import DIRECTORY mine", false, "name digest size_bytes"},
		{"image ls", true, "name digest size_bytes"},
		{"image rm mine", false, "removed"},
		{"doctor", false, "host checks"},
		{"status", false, "running pid host"},
		{"shutdown", false, "suspended discarded"},
	} {
		args := strings.Fields(c.line)
		if i := slices.Index(args, "DIRECTORY"); i >= 0 {
			args[i] = directory
		}
		var object map[string]any
		if !c.array {
			object = harness.MustJSON[map[string]any](r, args...)
		} else if all := harness.MustJSON[[]map[string]any](r, args...); len(all) > 0 {
			object = all[0]
		}
		for field := range strings.FieldsSeq(c.fields) {
			if object[field] == nil {
				t.Errorf("ramify --json %s has no %q: %v", c.line, field, object)
			}
		}
	}

	if err := d.Wait(); err != nil {
		t.Errorf("the daemon ended with %v", err)
	}
	for line := range strings.Lines(d.Stderr()) {
		if !json.Valid([]byte(line)) && !strings.HasPrefix(line, "ramify: ") {
			t.Errorf("serve --json logged %q", line)
		}
	}
}
