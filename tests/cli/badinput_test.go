package cli

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ramify-vmm/ramify/guest/workload"
	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// refused requires ramify's own code of failure, no result, and a last message that has each part.
func refused(t *testing.T, res harness.Result, parts ...string) {
	t.Helper()
	code := 1
	if res.Args[0] == "exec" || res.Args[0] == "run" {
		code = 125
	}
	at := strings.LastIndex("\n"+res.Stderr, "\nramify: ")
	if res.Code != code || res.Stdout != "" || at < 0 {
		t.Errorf("%v\nwant code %d and only a message", res, code)
		return
	}
	contains(t, "the message", res.Stderr[at:], parts...)
}

// An inventory is all that bad input must leave as it is.
type inventory struct {
	VMs       []api.Sandbox
	Snapshots []api.Snapshot
	Images    []api.Image
	Processes []harness.Process
	Files     []string
}

// takeInventory looks at the home, the directory around it, and tmp.
func takeInventory(r harness.CLI, tmp string) inventory {
	r.T.Helper()
	inv := inventory{
		VMs:       harness.MustJSON[[]api.Sandbox](r, "ls"),
		Snapshots: harness.MustJSON[[]api.Snapshot](r, "snapshot", "ls"),
		Images:    harness.MustJSON[[]api.Image](r, "image", "ls"),
	}
	note := func(path string, _ fs.DirEntry, err error) error {
		inv.Files = append(inv.Files, path)
		return err
	}
	var err error
	inv.Processes, err = r.Processes()
	if err := errors.Join(err, filepath.WalkDir(r.Root, note), filepath.WalkDir(tmp, note)); err != nil {
		r.T.Fatal(err)
	}
	return inv
}

type badInput struct {
	line string // split at spaces; a word that starts with @ names one of the test's files
	says []string
}

func checkBadInput(t *testing.T, h *harness.Home, tmp, files string, cases []badInput) {
	before := takeInventory(h.For(t), tmp)
	for _, c := range cases {
		t.Run(c.line, func(t *testing.T) {
			r := harness.CLI{Home: h, T: t}
			args := strings.Fields(c.line)
			for i, arg := range args {
				if name, ok := strings.CutPrefix(arg, "@"); ok {
					args[i] = filepath.Join(files, name)
				}
			}
			refused(t, r.Try(args...), c.says...)
			after := takeInventory(r, tmp)
			if diff := cmp.Diff(before, after); diff != "" {
				t.Errorf("the home has changed (-before +after):\n%s", diff)
			}
			before = after
		})
	}
}

func writeFiles(t *testing.T, files map[string][]byte) (dir string) {
	dir = t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func says(parts ...string) []string { return parts }

func TestBadInputChangesNothing(t *testing.T) {
	t.Parallel()
	tmp := t.TempDir()
	r := harness.New(t, harness.Workload, "TMPDIR="+tmp)
	files := writeFiles(t, map[string][]byte{"text": []byte(strings.Repeat("no image\n", 1000)), "empty": nil})
	d := serve(r)
	r.Must("boot", "--workload", "touch:1M", "--mem", "64M", "--name", "w")
	r.Must("snapshot", "create", "w", "t")
	r.Must("snapshot", "create", "w", "u")
	r.Must("image", "import", files, "mine")
	// The next daemon starts two spare workers for the one VM, and then the processes hold still.
	stop(t, d)
	if r.Host == api.HostEmulated {
		r.Must("resume", "w")
	}
	r.Must("ls")
	for limit := time.Now().Add(harness.Timeout); harness.MustJSON[api.Status](r, "status").SpareWorkers < 2; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatal("the spare workers have not started")
		}
	}

	const idle = "boot --workload idle "
	checkBadInput(t, r.Home, tmp, files, []badInput{
		{"exec nope -- true", says(`no VM "nope"`, "ramify ls")},
		{"branch nope", says(`no VM "nope"`)},
		{"suspend nope", says(`no VM "nope"`)},
		{"logs nope", says(`no VM "nope"`)},
		{"rm nope", says(`no VM "nope"`)},
		{"rollback nope t", says(`no VM "nope"`)},
		{"snapshot create nope new", says(`no VM "nope"`)},
		{"resume nope", says(`no snapshot "nope"`, "ramify snapshot ls")},
		{"rollback w nope", says(`no snapshot "nope"`)},
		{"snapshot info nope", says(`no snapshot "nope"`)},
		{"snapshot rm nope", says(`no snapshot "nope"`)},
		{"snapshot verify nope", says(`no snapshot "nope"`)},
		{"snapshot diff t nope", says(`no snapshot "nope"`)},
		{"snapshot compact nope", says(`no snapshot "nope"`)},
		{"boot nope", says(`no image "nope"`, "busybox")},
		{"run nope -- true", says(`no image "nope"`)},
		{"image rm nope", says(`no image "nope"`)},

		{idle + "--name w", says(`"w" is in use`)},
		{"resume t --name w", says(`"w" is in use`)},
		{"branch w -n 2 --tag t", says(`"t" exists`)},
		{"snapshot create w t", says(`"t" exists`)},
		{"suspend w --tag t", says(`"t" exists`)},
		{"snapshot compact u t", says(`"t" exists`)},
		{"image import @. mine", says(`"mine" exists`)},
		{"image import @. busybox", says("built-in")},

		{idle + "--name a/b", says(`"a/b" is not allowed`)},
		{idle + "--name ..", says(`".." is not allowed`)},
		{"branch w --tag a/b", says(`"a/b" is not allowed`)},
		{"branch w --tag ../../up", says(`"../../up" is not allowed`)},
		{"suspend w --tag a..b", says(`"a..b" is not allowed`)},
		{"resume ../tags/t", says(`"../tags/t"`)},
		{"snapshot rm ..", says(`".."`)},
		{"snapshot rm ../images/mine", says(`"../images/mine"`)},
		{"rm ..", says(`".."`)},
		{"rm ../snapshots/t", says(`"../snapshots/t"`)},
		{"image import @. ../up", says(`"../up"`)},

		{idle + "--mem 0", says("zero")},
		{idle + "--mem -1G", says("negative")},
		{idle + "--mem 63M", says("64 MiB to 64 GiB")},
		{idle + "--mem 65G", says("64 MiB to 64 GiB")},
		{idle + "--mem lots", says(`"lots"`)},
		{idle + "--cpus 0", says("cpus is 0")},
		{idle + "--cpus 100000", says("cpus is 100000")},
		{"boot --disk 0", says("zero")},
		{"boot --disk 2T", says("at most 1 TiB")},
		{"boot --workload touch:1G --mem 64M", says("does not fit")},
		{"boot --workload nap", says("nap", "idle")},
		{"branch w -n -1", says("-1")},
		{"branch w -n 1001", says("1001")},
		{"branch w --mode slow", says("slow", "live")},
		{"resume t -n 0", says("n is 0")},

		{"image import @text new", says("neither a tar nor an ext4")},
		{"image import @empty new", says("neither a tar nor an ext4")},
		{"image import @missing new", says("missing", "no such file")},
		{"boot --kernel @missing", says("missing", "no such file")},
	})
	equal(t, "the VM's verdict", r.Must("exec", "w", "--", "verify"), "ok: 256 pages")
	equal(t, "the store's verdict", r.Must("snapshot", "verify"), "no damage found")
}

func TestBadKernelsChangeNothing(t *testing.T) {
	t.Parallel()
	// The workload guest prints a line, but has no agent to respond as Linux would.
	spec, err := workload.Parse("idle")
	if err != nil {
		t.Fatal(err)
	}
	mute, err := workload.Build(spec, 128<<20)
	if err != nil {
		t.Fatal(err)
	}
	files := writeFiles(t, map[string][]byte{"text": []byte("no kernel\n"), "cut": mute[:100], "mute": mute})

	tmp := t.TempDir()
	r := harness.New(t, harness.Linux, "TMPDIR="+tmp, "RAMIFY_BOOT_TIMEOUT=15s")
	r.Must("image", "import", files, "mine")
	const bootMine = "boot mine --name a --mem 128M "
	checkBadInput(t, r.Home, tmp, files, []badInput{
		{bootMine + "--kernel @text", says("not a kernel", "bzImage")},
		{bootMine + "--kernel @.", says("directory")},
		{bootMine + "--kernel @cut", says("kernel")},
		{bootMine + "--disk 4K", says("smaller than image")},
		{bootMine + "--kernel @mute", says("did not respond within 15s", "console ends with", "workload")},
	})
}

// Workers on the emulated host are not visible, so this uses the workload guest, which runs on direct KVM.
func TestLateGuestLeavesNoWorker(t *testing.T) {
	t.Parallel()
	tmp := t.TempDir()
	r := harness.New(t, harness.Workload, "TMPDIR="+tmp, "RAMIFY_BOOT_TIMEOUT=20ms")
	checkBadInput(t, r.Home, tmp, "", []badInput{
		// It responds only after its writes, and no CPU faults in memory at 50 GiB/s.
		{"boot --workload touch:1G --mem 2G", says("did not respond within 20ms")},
	})
}

func TestKVMWithoutTheRightToIt(t *testing.T) {
	t.Parallel()
	r := harness.New(t, harness.Workload, "RAMIFY_HOST=kvm")
	ctx := harness.Context(t)
	var user syscall.SysProcAttr
	if os.Geteuid() == 0 {
		const nobody = 65534
		user.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		// That user could make the home, so its absence below means something.
		if err := os.Chmod(r.Root, 0o777|fs.ModeSticky); err != nil {
			t.Fatal(err)
		}
	}
	probe := exec.CommandContext(ctx, "/bin/sh", "-c", "test -r /dev/kvm && test -w /dev/kvm")
	cmd := r.Command(ctx, "boot", "--workload", "idle")
	for _, c := range []*exec.Cmd{probe, cmd} {
		c.SysProcAttr, c.Dir = &user, "/"
	}
	res, err := harness.Collect(cmd)
	if err != nil {
		t.Fatal(err)
	}

	if probe.Run() == nil {
		t.Log("no user without the right is to be had here, so this only checks that none is refused for lack of it")
		if strings.Contains(res.Stderr, "usermod") {
			t.Error(res)
		}
		return
	}
	refused(t, res, "/dev/kvm", "RAMIFY_HOST=emulated")
	wantNoProcesses(r, "the failure")
	if _, err := os.Stat(r.Dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the failure made the home: %v", err)
	}
}
