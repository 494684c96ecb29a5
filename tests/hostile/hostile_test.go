package hostile

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

const (
	started = "rogue: started"
	silent  = "rogue: keeps silent"
)

func TestAFloodHarmsOnlyItsGuest(t *testing.T) {
	for name, c := range map[string]struct{ script, sign string }{
		"console": {`yes "$(printf 'flood\033[2J')" >/dev/console`, "flood"},
		"vsock":   {"/rogue vsock", started},
		"forks":   {"/rogue forks; exec sleep 6000", started},
	} {
		t.Run(name, func(t *testing.T) {
			v := newHostileVM(t, name)
			v.start(c.script)
			v.await(c.sign, 1)
			v.harmsOnlyItself()
		})
	}
}

func TestAFullDiskHarmsOnlyItsGuest(t *testing.T) {
	v := newHostileVM(t, "disk")
	if r := v.Try("exec", v.name, "--", "sh", "-c", "while cat /rogue; do :; done >/full; sync"); !strings.Contains(r.Stderr, "No space left") {
		t.Fatal(r)
	}
	if err := v.api.WriteFile(v.ctx, v.name, "/more", bytes.NewReader(make([]byte, 8<<20))); err == nil || !strings.Contains(err.Error(), "no space left") {
		t.Errorf("a write to the full disk gave %v", err)
	}
	v.harmsOnlyItself()
	v.Must("resume", "disk-suspend")
	v.Sh(v.name, "rm /full; echo room >/more")
}

func TestTheAgentSurvivesSignals(t *testing.T) {
	v := newHostileVM(t, "signals")
	if got := v.Sh(v.name, "for s in KILL STOP HUP INT QUIT ABRT SEGV; do kill -$s 1; done; echo alive"); got != "alive" {
		t.Errorf("got %q", got)
	}
	v.Sh(v.name, "true")
}

func TestAGuestThatDiesLeavesAPrintableReason(t *testing.T) {
	v := newHostileVM(t, "dies")
	const script = `printf 'rude\033[2J\302\233\342\200\256\n' >/dev/console; echo c >/proc/sysrq-trigger`
	r := v.Try("exec", v.name, "--", "sh", "-c", script)
	if r.Code != 125 {
		t.Fatal(r)
	}
	v.check(v.api.Console(v.ctx, v.name, io.Discard, client.LogOptions{Follow: true}))
	v.othersWork()
	v.wantPrintable("the error", r.Stderr+v.Try("exec", v.name, "--", "true").Stderr)
	v.Must("rm", v.name)
	history := v.Must("ls", "--all", "--json")
	if v.wantPrintable("the history", history); !strings.Contains(history, api.StatePanicked) {
		t.Errorf("the history is %s", history)
	}
	v.hostIsSound()
}

// A limitedWriter is a caller that takes so many bytes.
type limitedWriter struct{ left int }

func (m *limitedWriter) Write(p []byte) (int, error) {
	if m.left -= len(p); m.left < 0 {
		return 0, errSeen
	}
	return len(p), nil
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func newFakeAgent(t *testing.T, name string) hostileVM {
	v := newHostileVM(t, name)
	v.start("/rogue fake-agent")
	v.await(started, 1)
	return v
}

func TestAFakeAgentHarmsOnlyItsGuest(t *testing.T) {
	v := newFakeAgent(t, "fake-agent")
	for word, status := range map[string]int{"garbage": http.StatusBadGateway, "huge": http.StatusBadGateway, "rude": http.StatusBadRequest} {
		_, execErr := v.api.Exec(v.ctx, v.name, client.Command{Args: []string{word}})
		_, listErr := v.api.ListDir(v.ctx, v.name, word)
		for _, err := range []error{execErr, listErr} {
			apiError, ok := errors.AsType[*api.Error](err)
			if !ok || apiError.Status != status {
				t.Fatalf("%s: got %#v, want status %d", word, err, status)
			}
			v.wantPrintable(word, apiError.Message)
		}
	}
	if err := v.api.ReadFile(v.ctx, v.name, "endless", &limitedWriter{left: 4 << 20}); !errors.Is(err, errSeen) {
		t.Errorf("an endless file ended with %v", err)
	}

	v.hang(func() error { return v.api.Ping(v.ctx, v.name) })
	v.hang(func() error { return v.api.WriteFile(v.ctx, v.name, "unread", zeros{}) })
	v.hang(func() error {
		_, err := v.api.Exec(v.ctx, v.name, client.Command{Args: []string{"unread"}, Stdin: zeros{}})
		return err
	})
	v.await(silent, 3)
	v.hang(func() error {
		_, err := v.api.Output(v.ctx, v.name, api.ExecRequest{Args: []string{"endless"}, TimeoutSecs: 6000})
		return err
	})
	v.daemonIsSmall()
	v.harmsOnlyItself()
}

func TestASilentGuestIsRemovedAtOnce(t *testing.T) {
	v := newFakeAgent(t, "removed")
	v.hang(func() error { return v.api.Ping(v.ctx, v.name) })
	v.await(silent, 1)
	v.Must("rm", v.name)
	v.calls.Wait()
	v.hostIsSound()
}

// The guest hangs in a rollback, which no caller can cancel, and in a pool that is being filled.
func TestASilentGuestDoesNotHoldUpAShutdown(t *testing.T) {
	v := newFakeAgent(t, "shutdown")
	v.Must("branch", v.name, "-n", "0", "--tag", "silent")
	_, err := v.api.CreatePool(v.ctx, api.PoolRequest{Name: "silent", SnapshotTag: "silent", Warm: 1})
	v.check(err)
	v.hang(func() error {
		_, err := v.api.Rollback(v.ctx, v.name, "silent")
		return err
	})
	v.await(silent, 1)
	v.othersWork()

	if done := harness.MustJSON[api.Shutdown](v.CLI, "shutdown"); len(done.Suspended) != 2 {
		t.Errorf("got %+v", done)
	}
	v.calls.Wait()
	v.Must("pool", "rm", "silent")
	v.Must("resume", "bystander")
}
