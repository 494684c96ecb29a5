package cli

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// runScript runs a script on this machine, in which ramify is the one under test.
func runScript(r harness.CLI, dir, script string) string {
	r.T.Helper()
	ramify := r.Command(r.T.Context())
	sh := exec.CommandContext(r.T.Context(), "sh", "-ec", `ramify() { "$0" "$@"; }; `+script, ramify.Path)
	sh.Dir, sh.Env = dir, ramify.Env
	got, err := harness.Collect(sh)
	if err != nil || got.Code != 0 {
		r.T.Fatalf("%v\n%s", err, got)
	}
	return got.Stdout
}

func TestFilesAreCopiedAndComparedAcrossVMsAndTags(t *testing.T) {
	t.Parallel()
	r, dir := shared.For(t), t.TempDir()
	runScript(r, dir, "echo .env >.gitignore; mkdir d; for f in .env a b d/c d/c.o; do echo $f >$f; done")
	vm := boot(r, "-v", dir+":/w:copy", "--", "sh", "-c", "cat /w/a; exit 3").ID
	equal(t, "what the entry point saw", r.Must("logs", "-f", vm), "a")
	equal(t, "its exit code", awaitListed(r, vm, func(s api.Sandbox) bool { return s.EntrypointExit != nil }).EntrypointExit.ExitCode, 3)
	equal(t, "the changes since the image", r.Must("diff", vm), "A /w/.gitignore\nA /w/a\nA /w/b\nA /w/d/c\nA /w/d/c.o")

	tag := tagFor(r, "base")
	r.Must("snapshot", "create", vm, tag)
	r.Sh(vm, "echo unsynced >/w/before")
	child := start(r, "branch", vm)[0]
	r.Sh(child, `cd /w; echo A >a; rm b; touch d/c "$(printf 'x\n\033')"`)
	r.Must("cp", "--chown", "7:8", "--exclude", "*.o", vm+":/w/d", dir+"/a", child+":/new/dir")
	equal(t, "the owners", r.Sh(child, "find /new | sort | xargs stat -c '%u:%g %n'"), "7:8 /new\n7:8 /new/dir\n7:8 /new/dir/a\n7:8 /new/dir/d\n7:8 /new/dir/d/c")
	const changes = "M /w/a\nD /w/b\n" + `A "/w/x\n\033"`
	equal(t, "the changes since a tag", r.Must("diff", tag, child, "--path", "/w"), strings.Replace(changes, "D /w/b\n", "D /w/b\nA /w/before\n", 1))

	// The snapshot of the branch has no tag, and outlasts both the source and the child's worker.
	r.Must("rm", vm)
	r.Must("suspend", child)
	equal(t, "the changes since the branch", r.Must("diff", child, "--path", "/w"), changes)
	r.Fails("name both sides", "diff", tag)
}
