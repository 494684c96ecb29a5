package sandbox

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
)

func newFolder(t *testing.T, files ...string) string {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	for pair := range slices.Chunk(files, 2) {
		check(t, os.WriteFile(filepath.Join(dir, pair[0]), []byte(pair[1]), 0o644))
	}
	return dir
}

func contents(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

func bootWithFolders(t *testing.T, r harness.CLI, name string, volumes ...string) {
	args := line("boot python --mem %s --name %s", linuxMemory, name)
	for _, volume := range volumes {
		args = append(args, "-v", volume)
	}
	r.Must(args...)
	t.Cleanup(func() { r.Must("rm", name) })
}

// holder stands in a directory with two files open. For each line in /tmp/ask, it reads a line of one and writes it to the other.
const holder = `mkfifo /tmp/ask /tmp/tell; mkdir /work/sub; cd /work/sub; exec 3</work/lines 4>out
(while read _ </tmp/ask; do read l <&3; { echo $l; echo $l >&4 || :; echo *; } >/tmp/tell 2>&1; done) >/dev/null 2>&1 </dev/null &`

const askHolder = `echo >/tmp/ask; while read l; do echo $l; done </tmp/tell`

func TestAFolderFollowsItsVM(t *testing.T) {
	r := linux(t)
	work, data := newFolder(t, "lines", "one\ntwo\nthree\nfour\n", "edited", "old"), newFolder(t, "file", "data")
	bootWithFolders(t, r, "mounter", work+":/work", data+":/work/data:ro")
	contains(t, "the description", r.Must("inspect", "mounter"), data+":/work/data:ro")
	contains(t, "what the guest's root gets of a read-only folder", r.Sh("mounter", holder+`
		cat /work/edited /work/data/file; mount -o remount,rw,bind /work/data; ! echo x 2>&1 >/work/data/file`), "olddata", "Read-only file system")
	check(t, os.WriteFile(work+"/edited", []byte("newer"), 0o644))
	equal(t, "what the host has just written", r.Sh("mounter", "cat /work/edited; "+askHolder), "newerone\nout")

	r.Must(line("branch mounter --name mount-child --tag mounted")...)
	contains(t, "a child's open files", r.Sh("mount-child", askHolder), "two", "error", "out")
	equal(t, "the file that a child has written", contents(t, work+"/sub/out"), "one\n")
	r.Must("rm", "mount-child")

	r.Must("suspend", "mounter")
	check(t, os.Rename(work, work+".away"))
	wantExit(t, r.Try("start", "mounter"), 1, work+", for /work, is gone")
	check(t, os.Mkdir(work, 0o755))
	wantExit(t, r.Try("start", "mounter"), 1, "has been replaced")
	check(t, errors.Join(os.Remove(work), os.Rename(work+".away", work)))
	r.Must("start", "mounter")
	equal(t, "the open files after a suspension", r.Sh("mounter", askHolder+"; "+askHolder), "two\nout\nthree\nout")

	wantExit(t, r.Try("rollback", "mounter", "mounted"), 0, "the files in "+work+", which is mounted at /work, are not rolled back")
	equal(t, "the open files after a rollback", r.Sh("mounter", askHolder), "two\nout")
	equal(t, "the file that the VM has written", contents(t, work+"/sub/out"), "one\ntwo\nthree\n")

	own := newFolder(t)
	r.Must("resume", "mounted", "--name", "mount-own", "-v", own+":/work")
	r.Sh("mount-own", "cat /work/data/file >/work/new; test ! -e /work/lines")
	equal(t, "the file in a child's own folder", contents(t, own+"/new"), "data")
	r.Must("rm", "mount-own")
	r.Must("snapshot", "rm", "mounted")
}

// posixExceptions are those that docs/guides/folders.md explains.
var posixExceptions = []string{"FcntlFlockLocksFile", "XAttr", "XAttrLarge"}

var slowPOSIX = flag.Bool("slow-posix", false, "also run the case of posixtest that takes minutes on the emulated host")

func TestAFolderBehavesAsPOSIXSays(t *testing.T) {
	r, work := linux(t), newFolder(t)
	check(t, harness.BuildForGuest(harness.Context(t), work, "../internal/posixtest"))
	bootWithFolders(t, r, "posix", work+":/work")
	args := line("exec -w /work posix -- ./posixtest -test.v")
	if !*slowPOSIX {
		args = append(args, "-test.skip=OpenSymlinkRace")
	}
	out := r.Try(args...).Stdout
	var exceptions []string
	results := regexp.MustCompile(`(?m)^--- (\w+): (\w+)`).FindAllStringSubmatch(out, -1)
	for _, result := range results {
		if result[1] != "PASS" {
			exceptions = append(exceptions, result[2])
		}
	}
	if t.Log(out); len(results) < 31 || !slices.Equal(exceptions, posixExceptions) {
		t.Errorf("of %d cases, %v did not pass", len(results), exceptions)
	}
}

// The guest has the host's git and gcc, through a folder of their own.
func TestGitAndABuildWorkInAFolder(t *testing.T) {
	r, work := linux(t), newFolder(t, "main.c", "int main(void) { return 42; }\n")
	git := func(args ...string) string {
		out, err := exec.CommandContext(harness.Context(t), "git", append(line("-C %s -c user.name=a -c user.email=a@localhost", work), args...)...).Output()
		check(t, err)
		return string(out)
	}
	git("init")
	git("add", ".")
	git("commit", "-m", "First")
	bootWithFolders(t, r, "builder", "/usr:/host/usr:ro", work+":/host/work")
	equal(t, "the guest's output", r.Sh("builder", `cd /host; ln -s usr/bin usr/lib usr/lib64 .; mkdir tmp dev; mount --bind /dev dev
		chroot . sh -c 'cd /work; gcc -o main main.c; ./main; echo $?; git status --short; git add main'`), "42\n?? main")
	equal(t, "the host's status", git("status", "--short"), "A  main\n")
}

func TestEverySnapshotIsExactUnderAFoldersLoad(t *testing.T) {
	r, work := linux(t), newFolder(t, "large", strings.Repeat("0123456789abcde\n", 1<<17))
	bootWithFolders(t, r, "loaded", work+":/work")
	// Direct reads have the device write pages that the guest never touches, so only the device's marks tell of them.
	r.Sh("loaded", `cd /work; (while dd if=large of=copy bs=1M iflag=direct && mv copy done && cat done; do echo >>rounds; done; touch failed) >/dev/null 2>&1 </dev/null &
		until [ -e rounds ]; do sleep 0.1; done`)
	for range 3 {
		r.Must(line("branch loaded --verify -n 0 --tag %s", fmt.Sprint("loaded-", len(contents(t, work+"/rounds"))))...)
		r.Sh("loaded", `cd /work; n=$(wc -c <rounds); until [ $(wc -c <rounds) != $n ]; do test ! -e failed; sleep 0.1; done`)
	}
	equal(t, "the copy's likeness", contents(t, work+"/done") == contents(t, work+"/large"), true)
}

func TestOverTCPAFolderMustBeAllowed(t *testing.T) {
	server := workload(t)
	allowed, other := newFolder(t), newFolder(t)
	check(t, os.Symlink(other, allowed+"/link"))
	d, err := server.Serve(harness.Context(t), nil, "--listen", "127.0.0.1:0", "--no-auth", "--allow-path", allowed)
	check(t, err)
	url := "http://" + d.Address()
	server.Must(line("boot %s --name w", idleGuest)...)
	// The workload guest can mount nothing, which is the next check after this one.
	const admitted, refused = "the workload guest has no files", "the daemon reads only in"
	for _, command := range []string{"boot " + idleGuest, "branch w", "restart w"} {
		wantExit(t, server.Try(line("%s -v %s:/x --url %s", command, allowed, url)...), 1, admitted)
		wantExit(t, server.Try(line("%s -v %s:/x", command, other)...), 1, admitted)
		for _, dir := range []string{other, allowed + "/link", allowed + "/..", other + "/missing"} {
			wantExit(t, server.Try(line("%s -v %s:/x --url %s", command, dir, url)...), 1, refused)
		}
	}
	wantExit(t, server.Try(line("start w -v %s:/x --url %s", other, url)...), 1, refused)
	wantExit(t, server.Try(line("branch w -v %s/missing:/x", other)...), 1, "no such file")
}
