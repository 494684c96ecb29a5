package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

func TestExec(t *testing.T) {
	t.Parallel()
	vm := boot(shared.For(t)).ID
	for _, c := range []struct {
		name  string
		check func(t *testing.T, r harness.CLI, vm string)
	}{
		{"ExitCodes", checkExitCodes},
		{"BinaryStreams", checkBinaryStreams},
		{"EnvironmentAndDirectory", checkEnvironmentAndDirectory},
		{"TimeoutKillsTheTree", checkTimeout},
		{"InterruptKillsTheCommand", checkInterrupt},
		{"OrphansLiveOnAndAreReaped", checkOrphans},
		{"Mounts", checkMounts},
	} {
		t.Run(c.name, func(t *testing.T) { c.check(t, shared.For(t), vm) })
	}
}

func checkExitCodes(t *testing.T, r harness.CLI, vm string) {
	for _, c := range []struct {
		args           []string
		code           int
		stdout, stderr string
	}{
		{[]string{"sh", "-c", "echo out; echo err >&2; exit 7"}, 7, "out\n", "err\n"},
		{[]string{"sh", "-c", "kill -9 $$"}, 137, "", ""},
		{[]string{"-w", "/nowhere", "--", "true"}, 125, "", "/nowhere"},
		{[]string{"/etc/passwd"}, 126, "", "/etc/passwd"},
		{[]string{"no-such-program"}, 127, "", "no-such-program"},
	} {
		res := r.Try(append([]string{"exec", vm}, c.args...)...)
		if res.Code != c.code || res.Stdout != c.stdout || !strings.Contains(res.Stderr, c.stderr) {
			t.Errorf("%v\nwant code %d, stdout %q and %q in stderr", res, c.code, c.stdout, c.stderr)
		}
	}
}

func checkBinaryStreams(t *testing.T, r harness.CLI, vm string) {
	data := make([]byte, 1<<20+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	res := r.Feed(bytes.NewReader(data), "exec", "-i", vm, "--", "sh", "-ec", "cat >/data; cat /data; cat /data >&2")
	if res.Code != 0 || res.Stdout != string(data) || res.Stderr != string(data) {
		t.Errorf("%d bytes came back altered: code %d, %d on stdout, %d on stderr", len(data), res.Code, len(res.Stdout), len(res.Stderr))
	}
	equal(t, "the input without -i", r.Feed(strings.NewReader("unread"), "exec", vm, "--", "wc", "-c").Stdout, "0\n")
}

func checkEnvironmentAndDirectory(t *testing.T, r harness.CLI, vm string) {
	got := r.Must("exec", "-e", "A=one two=$3", "-e", "B=", "-w", "/usr/bin", vm, "--",
		"sh", "-c", `echo "$A|${B-unset}|${RAMIFY_HOME-unset}|$(pwd)|$(id -u)|$0"`, "* ;")
	equal(t, "what the command sees", got, "one two=$3||unset|/usr/bin|0|* ;")
}

// sleepers lists the VM's sleeping processes by their arguments. A zombie has none.
func sleepers(r harness.CLI, vm string) string {
	r.T.Helper()
	return r.Sh(vm, `for pid in $(pidof sleep); do tr '\0' ' ' </proc/$pid/cmdline || true; done`)
}

func checkTimeout(t *testing.T, r harness.CLI, vm string) {
	bystander := r.Sh(vm, "sleep 9999 >/dev/null 2>&1 & echo $!")
	res := r.Try("exec", "--timeout", "5s", vm, "--", "sh", "-c",
		`trap '' TERM; (setsid sh -c 'sleep 1001 & echo escaped; sleep 1002' &); sleep 1003`)
	if res.Code != 124 || res.Stdout != "escaped\n" {
		t.Errorf("%v\nwant code 124 after the tree has started", res)
	}
	equal(t, "what still sleeps", sleepers(r, vm), "sleep 9999 ")
	r.Sh(vm, "kill "+bystander)
}

// awaitReaping waits until a process is gone from /proc, where a zombie would stay.
func awaitReaping(r harness.CLI, vm, pid string) {
	r.T.Helper()
	r.Must("exec", "--timeout", "2m", vm, "--", "sh", "-c", fmt.Sprintf("while [ -e /proc/%s ]; do :; done", pid))
}

func checkInterrupt(t *testing.T, r harness.CLI, vm string) {
	cmd := r.Command(harness.Context(t), "exec", vm, "--", "sh", "-c", "echo $$; exec sleep 9999")
	stdout, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	// This line can arrive only if output is streamed.
	pid, readErr := bufio.NewReader(stdout).ReadString('\n')
	signalErr := cmd.Process.Signal(os.Interrupt)
	_, drainErr := io.Copy(io.Discard, stdout)
	_ = cmd.Wait() // the code is checked below
	if err := errors.Join(readErr, signalErr, drainErr); err != nil {
		t.Fatal(err)
	}
	equal(t, "the exit code", cmd.ProcessState.ExitCode(), 130)
	awaitReaping(r, vm, strings.TrimSpace(pid))
}

func checkOrphans(t *testing.T, r harness.CLI, vm string) {
	pid := r.Sh(vm, "mkfifo /in /out; (read word </in; echo $word >/out) >/dev/null 2>&1 & echo $!")
	equal(t, "the orphan's parent", r.Sh(vm, "grep PPid /proc/"+pid+"/status"), "PPid:\t1")
	equal(t, "the orphan's response", r.Sh(vm, "echo alive >/in; cat /out"), "alive")
	awaitReaping(r, vm, pid)
}

func checkMounts(t *testing.T, r harness.CLI, vm string) {
	contains(t, "/proc/mounts", r.Must("exec", vm, "--", "cat", "/proc/mounts"),
		"/dev/vda / ext4 rw", " /proc proc ", " /sys sysfs ", " /dev devtmpfs ", " /dev/shm tmpfs ")
}

func TestGuestsEndWithAStateAndAReason(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, script, state, reason, console string }{
		{"PowerOff", "poweroff", api.StateExited, "powered off", "Power down"},
		{"Panic", "echo c >/proc/sysrq-trigger", api.StatePanicked, "sysrq triggered crash", "Kernel panic"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := shared.For(t)
			vm := boot(r).ID
			r.Sh(vm, "echo last words >/dev/console")
			r.Try("exec", vm, "--", "sh", "-c", c.script) // the guest may end before it responds
			contains(t, "the followed console", r.Must("logs", "-f", vm), "last words", c.console)

			ended, _ := listed(r, vm)
			equal(t, "the state", ended.State, c.state)
			contains(t, "the reason", ended.Reason, c.reason)
			contains(t, "ls", r.Must("ls"), "stopped ("+c.state+"): "+ended.Reason)
			contains(t, "the console", r.Must("logs", vm), "last words", c.console)
			refused(t, r.Try("exec", vm, "--", "true"), c.reason)

			r.Must("rm", vm)
			if _, ok := listed(r, vm); ok {
				t.Error("the VM is listed after rm")
			}
		})
	}
}
