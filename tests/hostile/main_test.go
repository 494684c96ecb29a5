// Package hostile tests that a Linux guest which misbehaves harms only itself.
//
// Every guest is resumed from one snapshot, beside a bystander and a pool. The daemon waits longer
// for a guest than any test does, so whatever depends on a hostile guest's response fails.
package hostile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"unicode"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

const (
	memory, disk = 128 << 20, 24 << 20
	// consoleLimit is what the host keeps of a console.
	consoleLimit = 256 << 10
	// daemonLimit is the most memory that the daemon may hold, and logLimit the most that a case may log.
	daemonLimit, logLimit = 128 << 20, 64 << 10
)

var home *harness.Home

func TestMain(m *testing.M) {
	if err := run(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(m *testing.M) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Timeout)
	defer cancel()
	if home, err = harness.Open(ctx, harness.Linux, "RAMIFY_BOOT_TIMEOUT=1h"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, home.Close()) }()
	rogue := filepath.Join(home.Root, "rogue")
	if err := harness.BuildForGuest(ctx, rogue, "./rogue"); err != nil {
		return err
	}
	for _, command := range [][]string{
		{"boot", "--name", "bystander", "--cold", "--mem", fmt.Sprint(memory >> 20), "--disk", fmt.Sprint(disk >> 20)},
		{"cp", rogue, "bystander:/rogue"},
		{"branch", "bystander", "-n", "0", "--tag", "sound"},
		{"pool", "create", "spares", "--workload", "idle", "--mem", "64", "--warm", "1"},
	} {
		if _, err := home.Output(ctx, command...); err != nil {
			return err
		}
	}
	if m.Run() != 0 {
		return errors.New("some tests failed")
	}
	return nil
}

// A hostileVM is a guest that is to misbehave.
type hostileVM struct {
	harness.CLI
	api  *client.Client
	name string
	// ctx bounds the test, and calls holds those of its requests that are left hanging.
	ctx    context.Context
	calls  *sync.WaitGroup
	logged int // the log's size at its start
}

func newHostileVM(t *testing.T, name string) hostileVM {
	ctx, cancel := context.WithTimeout(context.Background(), harness.Timeout)
	v := hostileVM{CLI: home.For(t), api: home.Client(), name: name, ctx: ctx, calls: new(sync.WaitGroup), logged: len(home.Log())}
	t.Cleanup(func() {
		v.Try("rm", name)
		cancel()
		v.calls.Wait()
		v.api.Close()
	})
	v.Must("resume", "sound", "--name", name)
	return v
}

func (v hostileVM) check(err error) {
	v.T.Helper()
	if err != nil {
		v.T.Fatal(err)
	}
}

// hang makes a call that only the guest's end can end.
func (v hostileVM) hang(call func() error) {
	v.calls.Go(func() {
		if err := call(); err == nil || v.ctx.Err() != nil && !v.T.Failed() {
			v.T.Errorf("a call on the guest ended with %v", err)
		}
	})
}

// start runs a script that never ends.
func (v hostileVM) start(script string) {
	v.hang(func() error {
		_, err := v.api.Exec(v.ctx, v.name, client.Command{Args: []string{"sh", "-c", script}})
		return err
	})
}

var errSeen = errors.New("seen")

// A textWaiter fails with errSeen once it has been given its text so many times.
type textWaiter struct {
	text  string
	times int
	seen  strings.Builder
}

func (l *textWaiter) Write(p []byte) (int, error) {
	if l.seen.Write(p); strings.Count(l.seen.String(), l.text) >= l.times {
		return len(p), errSeen
	}
	return len(p), nil
}

// await returns once the console has shown text so many times.
func (v hostileVM) await(text string, times int) {
	v.T.Helper()
	l := &textWaiter{text: text, times: times}
	if err := v.api.Console(v.ctx, v.name, l, client.LogOptions{Follow: true}); strings.Count(l.seen.String(), text) < times {
		v.T.Fatalf("the console lacks %q: %v\n%s", text, err, l.seen.String()[max(0, l.seen.Len()-2000):])
	}
}

// harmsOnlyItself checks the daemon and the others, and then snapshots the guest and suspends it.
func (v hostileVM) harmsOnlyItself() {
	v.T.Helper()
	v.othersWork()
	if n := len(v.Must("logs", v.name)); n > consoleLimit {
		v.T.Errorf("the host keeps %d bytes of its console", n)
	}
	for _, command := range [][]string{{"branch", "-n", "0"}, {"suspend"}} {
		b := harness.MustJSON[api.Branch](v.CLI, append(command, v.name, "--tag", v.name+"-"+command[0])...)
		if b.StoredBytes > 2*(memory+disk) {
			v.T.Errorf("%s stored %d bytes", command[0], b.StoredBytes)
		}
	}
	v.calls.Wait()
	v.hostIsSound()
}

func (v hostileVM) othersWork() {
	v.T.Helper()
	if listed := v.Must("ls"); !strings.Contains(listed, v.name) {
		v.T.Errorf("ls shows:\n%s", listed)
	}
	if got := v.Sh("bystander", "echo unharmed"); got != "unharmed" {
		v.T.Errorf("the bystander says %q", got)
	}
	_, err := v.api.AwaitPool(v.ctx, "spares")
	v.check(err)
	claimed, err := v.api.CreateOne(v.ctx, api.CreateRequest{Workload: "idle", MemoryBytes: new(int64(64 << 20))}, nil)
	if v.check(err); claimed.Pool != "spares" {
		v.T.Errorf("no pool served %+v", claimed)
	}
	v.check(v.api.Remove(v.ctx, claimed.ID))
}

var residentMemory = regexp.MustCompile(`(?m)^process_resident_memory_bytes (\S+)$`)

func (v hostileVM) daemonIsSmall() {
	v.T.Helper()
	var metrics strings.Builder
	v.check(v.api.Metrics(v.ctx, &metrics))
	resident, err := strconv.ParseFloat(residentMemory.FindStringSubmatch(metrics.String())[1], 64)
	if err != nil || resident > daemonLimit {
		v.T.Errorf("the daemon holds %.0f bytes, %v", resident, err)
	}
}

func (v hostileVM) hostIsSound() {
	v.T.Helper()
	v.daemonIsSmall()
	log := v.Log()[v.logged:]
	if len(log) > logLimit {
		v.T.Errorf("the log has grown by %d bytes", len(log))
	}
	v.wantPrintable("the log", log)
}

// wantPrintable also refuses an escape, which whoever reads the text as JSON would get as the code.
func (v hostileVM) wantPrintable(what, text string) {
	v.T.Helper()
	escaped := regexp.MustCompile(`\\(x1b|u001b|u009b|u202e)`).MatchString(text)
	if escaped || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) }) {
		v.T.Errorf("%s has control codes: %q", what, text)
	}
}
