package agent

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/tests/capped"
)

// fakeNamespace needs no privilege. It marks the processes that join it with JOINED=yes.
type fakeNamespace struct {
	busy, dropping, over atomic.Bool
	samples              atomic.Int64
}

func (ns *fakeNamespace) fork(spec forkSpec) (int, error) {
	if ns.over.Load() {
		return 0, errNamespaceEnded
	}
	spec.attr.Env = append(spec.attr.Env, "JOINED=yes")
	return spec.fork()
}

func (ns *fakeNamespace) idle() bool             { ns.samples.Add(1); return !ns.busy.Load() }
func (ns *fakeNamespace) drops(unix.Signal) bool { return ns.dropping.Load() }
func (ns *fakeNamespace) ended() bool            { return ns.over.Load() }
func (ns *fakeNamespace) close()                 {}

func (m *fakeMachine) newNamespace(spec forkSpec, _ func(int)) (namespace, int, error) {
	pid, err := spec.fork()
	return m.namespace, pid, err
}

// log has the text of the file that the test names.
func (m *fakeMachine) log() []byte {
	text, _ := os.ReadFile(m.logFile)
	return text
}

func (g *guest) startEntrypoint(script string, args ...string) {
	g.t.Helper()
	g.agent.image.Entrypoint = shell(script, args...).Args
	_, err := g.StartEntrypoint(g.t.Context(), wire.Command{Entrypoint: true})
	must(g.t, err)
}

func (g *guest) entrypointOutput(options wire.LogOptions) (wire.Job, string) {
	g.t.Helper()
	var out strings.Builder
	job, err := g.EntrypointOutput(g.t.Context(), &out, options)
	must(g.t, err)
	return job, out.String()
}

var wholeLog = wire.LogOptions{Follow: true, Lines: -1, Bytes: -1}

func TestCommandsJoinTheEntrypointOnlyWhileItRuns(t *testing.T) {
	g, exit := newGuest(t), newFIFO(t)
	if _, err := g.EntrypointOutput(t.Context(), nil, wholeLog); !errors.Is(err, wire.ErrNoEntrypoint) {
		t.Errorf("before its start: got %v, want ErrNoEntrypoint", err)
	}
	g.startEntrypoint(`echo $container; read _ <"$1"; exit 3`, string(exit))
	joined := func() string { return g.run(shell("printf %s $JOINED$container ''")).Stdout }
	if got := joined(); got != "yes" {
		t.Errorf("while it runs: got %q", got)
	}
	g.machine.namespace.over.Store(true)
	if got := joined(); got != "" {
		t.Errorf("while it exits: got %q", got)
	}
	exit.send(t)
	// It stays listed however many jobs follow.
	for range wire.MaxJobs {
		job, err := g.StartJob(t.Context(), wire.Command{Args: []string{"/none"}})
		if must(t, err); job.ID == "2" {
			g.entrypointOutput(wholeLog)
		}
	}
	if job, out := g.entrypointOutput(wholeLog); job.ID != "1" || job.Result.Code != 3 || out != "ramify\n" {
		t.Errorf("got %+v and %q", job, out)
	}
}

func TestACommandWaitsForAnEntrypointThatIsStillStarting(t *testing.T) {
	g, exit := newGuest(t), newFIFO(t)
	g.agent.bootTime = time.Hour
	g.machine.namespace.busy.Store(true)
	g.startEntrypoint(`read _ <"$1"`, string(exit))
	r := g.begin(t.Context(), shell("echo joined=$JOINED"))
	for limit := time.Now().Add(maxStartup); g.machine.namespace.samples.Load() < 3 && time.Now().Before(limit); {
		time.Sleep(time.Millisecond)
	}
	exit.send(t)
	r.expect("joined=")
	_, err := r.wait()
	must(t, err)
}

func TestTheEntrypointsOutputIsCutToItsTail(t *testing.T) {
	capped.Guard(t)
	g := newGuest(t)
	g.startEntrypoint(`seq 300000; printf end`)
	_, sampled := g.entrypointOutput(wire.LogOptions{Follow: true, Lines: -1, Bytes: 1000, Sample: true})
	if all := numberedLines(300_000) + "end"; !strings.HasSuffix(sampled, all[len(all)-1000:]) {
		t.Errorf("a sample ends with %q", sampled[max(0, len(sampled)-80):])
	}
	for options, want := range map[wire.LogOptions]string{
		{Lines: 0, Bytes: -1}: "", {Lines: 1, Bytes: -1}: "end", {Lines: 3, Bytes: -1}: "299999\n300000\nend",
		{Lines: -1, Bytes: 5}: "0\nend", {Lines: 9, Bytes: 5}: "0\nend", {Lines: 2, Bytes: 99, Follow: true}: "300000\nend",
	} {
		if _, got := g.entrypointOutput(options); got != want {
			t.Errorf("%+v: got %.80q, want %q", options, got, want)
		}
	}
	if _, got := g.entrypointOutput(wire.LogOptions{Lines: 1 << 40, Bytes: -1}); !strings.Contains(got[:40], "dropped]") {
		t.Errorf("more lines than are kept: got %.80q", got)
	}
}

func TestStopSendsTheImagesStopSignal(t *testing.T) {
	for signal, want := range map[unix.Signal]string{0: "TERM\n", unix.SIGUSR1: "USR1\n"} {
		g, ready := newGuest(t), newFIFO(t)
		g.agent.image.StopSignal = signal
		g.startEntrypoint(`trap 'echo TERM; exit' TERM; trap 'echo USR1; exit' USR1; read _ <"$1"; while :; do sleep 0.01; done`, string(ready))
		ready.send(t)

		must(t, g.Stop(t.Context(), time.Hour))
		request := <-g.agent.shutdowns
		if want := (shutdown{unix.LINUX_REBOOT_CMD_POWER_OFF, time.Hour}); request != want {
			t.Fatalf("got %+v, want %+v", request, want)
		}
		g.agent.stopEntrypoint(request.grace)
		if job, out := g.entrypointOutput(wire.LogOptions{Lines: -1, Bytes: -1}); !job.Done || out != want {
			t.Errorf("got %+v and %q; want a finished job that printed %q", job, out, want)
		}
	}
}

func TestAForegroundCommandBecomesAJobWhenItsConnectionBreaks(t *testing.T) {
	g, next := newGuest(t), newFIFO(t)
	g.run(shell("true"))
	r := g.begin(t.Context(), shell(`echo before; read _ <"$1"; echo after; exec sleep 1000`, string(next)))
	r.expect("before")
	g.reset()
	if _, err := r.wait(); !errors.Is(err, wire.ErrBroken) {
		t.Fatalf("got %v, want ErrBroken", err)
	}
	var jobs []wire.Job
	for limit := time.Now().Add(time.Minute); len(jobs) == 0 && time.Now().Before(limit); {
		var err error
		jobs, err = g.Jobs(t.Context())
		must(t, err)
	}
	next.send(t)
	if len(jobs) != 1 || jobs[0].Done || jobs[0].Args[0] != "sh" {
		t.Fatalf("got %+v, want the one running command", jobs)
	}
	if got := g.firstLine(jobs[0].ID); got != "after\n" {
		t.Errorf("the job's output starts with %q", got)
	}
	if job, err := g.KillJob(t.Context(), jobs[0].ID); job.Result.Code != 137 || err != nil {
		t.Errorf("got %+v, %v; want a killed job", job, err)
	}
}

func TestOnlyAVictimOfTheOOMKillerSaysSo(t *testing.T) {
	const record = `echo "<3>[1.5] Out of memory: Killed process %s (hog) total-vm:1kB" >"$1"; %s`
	for script, want := range map[string]bool{
		fmt.Sprintf(record, "$$", "kill -9 $$"):          true,
		fmt.Sprintf(record, "$(($$ + 1))", "exit 137"):   true,
		fmt.Sprintf(record, "$(($$ + 1))", "kill -9 $$"): false,
		fmt.Sprintf(record, "$(($$ - 1))", "exit 137"):   false,
		fmt.Sprintf(record, "$(($$ + 1))", "exit 0"):     false,
	} {
		g := newGuest(t)
		g.machine.logFile = t.TempDir() + "/log"
		if got := g.run(shell(script, g.machine.logFile)); got.OutOfMemory != want || strings.Contains(got.Stderr, "out of memory") != want {
			t.Errorf("%s: got %+v", script, got)
		}
		job, err := g.StartJob(t.Context(), shell(script, g.machine.logFile))
		must(t, err)
		job, err = g.JobOutput(t.Context(), job.ID, nil, true)
		must(t, err)
		if jobs, err := g.Jobs(t.Context()); err != nil || job.Result.OutOfMemory != want || jobs[0].Result != job.Result {
			t.Errorf("%s as a job: got %+v, %+v, %v", script, job, jobs, err)
		}
	}
}
