package sandbox

import (
	"bufio"
	"errors"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
)

func TestBackgroundCommandsAreReplayedFollowedAndKilled(t *testing.T) {
	r := linux(t)
	job := r.Must("exec", "-d", "-e", "WORD=one", linuxVM, "--", "sh", "-c", "mkfifo /job; echo $WORD $KEPT; cat /job >&2; exit 3")
	follower := r.Command(harness.Context(t), "job", "logs", "-f", linuxVM, job)
	pipe, err := follower.StdoutPipe()
	check(t, errors.Join(err, follower.Start()))
	followed := bufio.NewReader(pipe)
	first, err := followed.ReadString('\n')
	check(t, err)
	equal(t, "the output so far", r.Must("job", "logs", linuxVM, job), "one boot")

	r.Sh(linuxVM, "echo two >/job")
	rest, err := io.ReadAll(followed)
	check(t, err)
	_ = follower.Wait() // the code is checked below
	equal(t, "the followed output", first+string(rest), "one boot\ntwo\n")
	equal(t, "the follower's exit code", follower.ProcessState.ExitCode(), 3)

	sleeper := r.Must("exec", "-d", linuxVM, "--", "sleep", "9999")
	contains(t, "job ls", r.Must("job", "ls", linuxVM), `exited with 3 sh -c "mkfifo`, "running sleep 9999")
	r.Must("job", "kill", linuxVM, sleeper)
	contains(t, "job ls", r.Must("job", "ls", linuxVM), "exited with 137 sleep 9999")
	wantExit(t, r.Try("job", "logs", linuxVM, "99"), 125, "99")
}

func TestAChildKeepsTheInterpreterAndTheEnvironment(t *testing.T) {
	r := linux(t)
	// Python may take longer than the default timeout to start on a busy emulated host.
	equal(t, "the value", r.Must("eval", "--timeout", "9m", linuxVM, "x = 6; x * 7"), "42")
	wantExit(t, r.Try("eval", linuxVM, "1 / 0"), 1, "ZeroDivisionError")

	child := r.Must("branch", linuxVM, "--env", "ADDED=branch")
	defer r.Must("rm", child)
	saved := "\ufeffdef f():\r\n    return str(x)\r\nf()\r\n"
	equal(t, "the child's value", r.Feed(strings.NewReader(saved), "eval", child, "-").Stdout, "'6'\n")
	equal(t, "the child's variables", r.Sh(child, "echo $KEPT $ADDED"), "boot branch")
	wantExit(t, r.Try("eval", "--timeout", "0.2", child, "while True: pass"), 124, "ramify: ")
}

func TestTheClientsExampleRuns(t *testing.T) {
	r := linux(t)
	result, err := harness.Collect(exec.CommandContext(harness.Context(t), "go", "run", "../../vmm/client/example", r.Socket()))
	check(t, err)
	if result.Code != 0 || strings.Count(result.Stdout, "hello from ") != 2 {
		t.Error(result)
	}
}
