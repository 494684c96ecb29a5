package cli

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/dirtylog"
	"github.com/ramify-vmm/ramify/dirtylog/trace"
	"github.com/ramify-vmm/ramify/guest"
	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/tests/oldlinux"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/dirty"
	"github.com/ramify-vmm/ramify/vmm/doctor"
)

// Where the workload guest keeps things in 64 MiB, in pages.
const (
	mailboxPage = 258
	recordPage  = 512 // with 1024 entries to a page
	areaPage    = 768
	memoryPages = 16384
)

var pageTables = dirtylog.Run{First: 259, Count: 4}

// A watch is "ramify dirty --json", running.
type watch struct {
	t     testing.TB
	cmd   *exec.Cmd
	lines *json.Decoder
	// These come from the lines that have been read.
	start     *trace.Start
	snapshots []*trace.Snapshot
	summary   *dirty.Summary
}

// startWatch returns once the watch has begun.
func startWatch(r harness.CLI, args ...string) *watch {
	cmd := r.Command(harness.Context(r.T), append([]string{"dirty", "--json", "--interval", "100ms"}, args...)...)
	cmd.Stderr = r.T.Output()
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		r.T.Fatal(err)
	}
	w := &watch{t: r.T, cmd: cmd, lines: json.NewDecoder(stdout)}
	w.until(func(r trace.Record) bool { w.start = r.Start; return r.Start != nil })
	return w
}

func (w *watch) until(found func(trace.Record) bool) {
	w.t.Helper()
	for {
		var line struct {
			trace.Record
			Summary *dirty.Summary
		}
		if err := w.lines.Decode(&line); err != nil {
			w.t.Fatalf("reading from ramify dirty: %v", err)
		}
		if w.summary = line.Summary; line.Snapshot != nil {
			w.snapshots = append(w.snapshots, line.Snapshot)
		}
		if found(line.Record) {
			return
		}
	}
}

// end reads the rest, and wants success.
func (w *watch) end() *dirty.Summary {
	w.t.Helper()
	w.until(func(r trace.Record) bool { return r.End != nil })
	if err := w.cmd.Wait(); err != nil {
		w.t.Fatalf("ramify dirty: %v", err)
	}
	return w.summary
}

// hostRelease names the kernel that the home's workers run on.
func hostRelease(r harness.CLI) string {
	if r.Host != doctor.Emulated {
		return oldlinux.Running()
	}
	kernel, err := guest.FindKernel(r.T.Context(), nil)
	if err != nil {
		r.T.Fatal(err)
	}
	return kernel.Version
}

func TestDirtyReportsExactlyWhatTouchWrote(t *testing.T) {
	t.Parallel()
	for _, tracker := range []string{"bitmap", "manual", "adaptive", "ring", "uffd", "compare"} {
		t.Run(tracker, func(t *testing.T) {
			r := shared.For(t)
			args := []string{"boot", "--workload", "idle", "--mem", "64M", "--tracker", tracker}
			if oldlinux.Lacks(hostRelease(r), tracker) {
				r.Fails(oldlinux.ErrorText, args...)
				return
			}
			vm := start(r, args...)[0]
			w := startWatch(r, vm, "--estimate=false")

			// The branch runs beside the second touch, and after the first.
			r.Must("exec", vm, "--", "touch", "1M")
			beside := r.Command(t.Context(), "exec", vm, "--", "touch", "2M", "9M", "8K")
			if err := beside.Start(); err != nil {
				t.Fatal(err)
			}
			start(r, "branch", vm)
			if err := beside.Wait(); err != nil {
				t.Fatal(err)
			}
			last := harness.MustJSON[api.Branch](r, "branch", vm)
			removeLater(r, last.Children...)
			w.until(func(r trace.Record) bool { return r.Sample != nil && len(w.snapshots) == 2 })
			r.Must("rm", vm)
			summary := w.end()

			want := dirtylog.NewSet(memoryPages)
			touched := func(page int) {
				want.Add(dirtylog.Run{First: areaPage + page, Count: 1})
				want.Add(dirtylog.Run{First: recordPage + page/1024, Count: 1})
			}
			for i := range 256 {
				touched(i)
				touched(9*256 + 2*i)
			}
			got := dirtylog.NewSet(memoryPages)
			summary.Writers[dirtylog.Guest].Written.AddTo(got)
			got.Remove(pageTables) // with nested paging, a walk counts as a write
			if tracker == "uffd" || tracker == "compare" {
				got.Remove(dirtylog.Run{First: mailboxPage, Count: 1}) // they see the host's writes too
			}
			samePages(t, "the guest's", trace.PagesOf(got), trace.PagesOf(want))
			samePages(t, "the mailbox's", summary.Writers["mailbox"].Written, trace.Pages{{First: mailboxPage, Count: 1}})
			equal(t, "the tracker", w.start.Tracker, tracker)
			equal(t, "the writers", strings.Join(dirty.InOrder(summary.Writers), " "), "guest mailbox")
			equal(t, "the second branch's pause", w.snapshots[1].PauseMicros, last.PauseMicros)
			contains(t, "the end", summary.End.Reason, "was removed")
		})
	}
}

func samePages(t *testing.T, whose string, got, want trace.Pages) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s pages are\n%v, want\n%v", whose, got, want)
	}
}

func TestAnInterruptedWatchLeavesWholeFiles(t *testing.T) {
	t.Parallel()
	r := shared.For(t)
	record, report := filepath.Join(t.TempDir(), "t"), filepath.Join(t.TempDir(), "page")
	vm := boot(r).ID
	w := startWatch(r, vm, "--record", record, "--report", report)
	r.Sh(vm, "head -c 64k /dev/vda >/dev/null")
	w.until(func(r trace.Record) bool { return r.Sample != nil && r.Sample.Written["block"] != nil })
	if err := w.cmd.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if summary := w.end(); summary.Writers["vsock"].Pages == 0 || summary.Pause == nil {
		t.Errorf("the summary is %+v", summary)
	}

	live, err := os.ReadFile(report)
	if err != nil {
		t.Fatal(err)
	}
	contains(t, "the summary", r.Must("dirty", record, "--report", report), "it was interrupted", "block")
	if replayed, _ := os.ReadFile(report); string(replayed) != string(live) {
		t.Error("the page from the trace differs from the live one")
	}
}
