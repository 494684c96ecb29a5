package emuhost

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

const testMemory = 1 << 30

// A host is a running emulated host whose server is serveTests.
type host struct {
	socket string
	stop   context.CancelFunc
	ended  chan struct{}
	log    bytes.Buffer // may be read once ended is closed, as may err
	err    error
}

func boot(t testing.TB, o Options) *host {
	t.Helper()
	listener := listen(t)
	ctx, stop := context.WithCancel(context.Background())
	h := &host{socket: listener.Addr().String(), stop: stop, ended: make(chan struct{})}
	up := make(chan struct{})
	o.Listeners, o.Log, o.Ready = map[string]net.Listener{"api": listener}, &h.log, func() { close(up) }
	go func() {
		defer close(h.ended)
		h.err = Relay(ctx, o)
	}()
	t.Cleanup(func() { _ = h.shutDown() })
	select {
	case <-up:
	case <-h.ended:
		t.Fatal(h.err)
	}
	return h
}

func (h *host) shutDown() error {
	h.stop()
	<-h.ended
	return h.err
}

func order(t testing.TB, socket, word, arg string) *net.UnixConn {
	t.Helper()
	c := dial(t, socket)
	must(t, writeJSON(c, frameRequest, [2]string{word, arg}))
	return c
}

func writeFile(t testing.TB, socket, name string, content []byte) {
	t.Helper()
	c := order(t, socket, "write", name)
	_, err := c.Write(content)
	must(t, errors.Join(err, c.CloseWrite()))
	expectContent(t, c, nil)
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("the error lacks %q: %v", part, err)
		}
	}
}

func diskUsage(t *testing.T, dir string) int64 {
	t.Helper()
	var stat syscall.Stat_t
	must(t, syscall.Stat(filepath.Join(dir, DiskFile), &stat))
	return stat.Blocks * 512
}

func checkFacts(t *testing.T, socket, dir string) {
	t.Helper()
	before := time.Now()
	reply, err := io.ReadAll(order(t, socket, "facts", ""))
	must(t, err)
	after := time.Now()
	var f facts
	if err := json.Unmarshal(reply, &f); err != nil {
		t.Fatalf("%s", reply)
	}
	kept, err := os.ReadFile(filepath.Join(dir, tscFile))
	must(t, err)
	if strconv.Itoa(int(f.TSCKHz))+"\n" != string(kept) {
		t.Errorf("KVM's TSC runs at %d kHz, but %s was kept", f.TSCKHz, kept)
	}
	if f.Now.Before(before.Add(-time.Second/2)) || f.Now.After(after.Add(time.Second/2)) {
		t.Errorf("the wall clock read %v between %v and %v", f.Now, before, after)
	}
	// The kernel calls the same counter tsc-early for its first second.
	if !strings.HasPrefix(f.ClockSource, "tsc") || !f.MasterClock || f.Descriptors < 100_000 || f.UsesCPU0 {
		t.Errorf("facts %+v", f)
	}
}

// TestLifeOfADisk takes one disk through every way in which a host can end, since each boot costs seconds.
func TestLifeOfADisk(t *testing.T) {
	o := Options{Dir: filepath.Join(t.TempDir(), "a, b", "c,,d=e"), Memory: testMemory}
	const size = 32 << 20
	content := noise(size)
	step := func(name string, f func(*testing.T)) {
		if !t.Run(name, f) {
			t.FailNow()
		}
	}

	step("the relay is killed", func(t *testing.T) {
		listener := listen(t)
		socket := listener.Addr().String()
		must(t, listener.Close())
		relay := exec.Command(os.Args[0], o.Dir, socket)
		relay.Env, relay.Stderr = append(os.Environ(), partVariable+"=relay"), os.Stderr
		relay.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		stdout, err := relay.StdoutPipe()
		must(t, err)
		must(t, relay.Start())
		defer func() { _, _ = relay.Process.Kill(), relay.Wait() }()
		_, err = bufio.NewReader(stdout).ReadString('\n')
		must(t, err)

		// A terminal sends Ctrl-C to the whole group.
		must(t, syscall.Kill(-relay.Process.Pid, syscall.SIGINT))
		if used := diskUsage(t, o.Dir); used > size {
			t.Errorf("a new disk takes %d bytes", used)
		}
		checkFacts(t, socket, o.Dir)
		expectError(t, Relay(t.Context(), o), "another emulated host", o.Dir)
		writeFile(t, socket, "synced", content)
	})

	// The next QEMU cannot start until the last one has died, since that holds the disk's lock.
	step("the context ends", func(t *testing.T) {
		h := boot(t, o)
		checkFacts(t, h.socket, o.Dir)
		expectContent(t, order(t, h.socket, "read", "synced"), content)
		expectContent(t, order(t, h.socket, "orphan", ""), nil)
		expectContent(t, order(t, h.socket, "race", ""), nil)
		expectContent(t, order(t, h.socket, "limits", ""), nil)
		full := diskUsage(t, o.Dir)
		expectContent(t, order(t, h.socket, "remove", "synced"), nil)
		must(t, h.shutDown())
		if !strings.Contains(h.log.String(), "stopped in order\n") {
			t.Errorf("the log is %q", &h.log)
		}
		if freed := full - diskUsage(t, o.Dir); freed < size*3/4 {
			t.Errorf("removing %d bytes freed %d", size, freed)
		}
	})

	step("the server crashes", func(t *testing.T) {
		h := boot(t, o)
		expectContent(t, order(t, h.socket, "read", "unsynced"), []byte("last words"))
		expectContent(t, order(t, h.socket, "crash", "out of cheese"), nil)
		<-h.ended
		expectError(t, h.err, "crashed", "exited with status 2")
		if !strings.Contains(h.log.String(), "panic: out of cheese") {
			t.Errorf("the log is %q", &h.log)
		}
	})

	step("the server returns", func(t *testing.T) {
		h := boot(t, o)
		expectContent(t, order(t, h.socket, "quit", "had enough"), []byte("bye"))
		<-h.ended
		if h.err == nil || h.err.Error() != "had enough" {
			t.Errorf("Relay gave %v", h.err)
		}
		fsck, err := FindTool("e2fsck")
		must(t, err)
		if out, err := exec.Command(fsck, "-fn", filepath.Join(o.Dir, DiskFile)).CombinedOutput(); err != nil {
			t.Errorf("e2fsck: %v\n%s", err, out)
		}
	})
}

func TestHostThatFailsShowsItsConsole(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, DiskFile), noise(1<<20), 0o600))
	expectError(t, Relay(t.Context(), Options{Dir: dir, Memory: testMemory}), "did not come up", "mount /dev/vda", "e2fsck")
}

func TestCancelledBoot(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	err := Relay(ctx, Options{
		Dir: t.TempDir(), Memory: testMemory,
		Progress: func(line string) {
			if strings.HasPrefix(line, "starting") {
				cancel()
			}
		},
		Ready: func() { t.Error("the host came up") },
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
}

func TestMissingQEMUNamesItsPackage(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "home")
	t.Setenv("PATH", t.TempDir())
	expectError(t, Relay(t.Context(), Options{Dir: dir}), "qemu-system-x86")
	if _, err := os.Stat(dir); err == nil {
		t.Error("the directory was made")
	}
}

func BenchmarkStartAndStop(b *testing.B) {
	dir := b.TempDir()
	for b.Loop() {
		must(b, boot(b, Options{Dir: dir}).shutDown())
	}
}

func BenchmarkChannel(b *testing.B) {
	content := noise(32 << 20)
	h := boot(b, Options{Dir: b.TempDir(), Host: &fakeHost{content: content}})
	writeFile(b, h.socket, "file", content)

	b.Run("round trip", func(b *testing.B) {
		c, p := order(b, h.socket, "echo", ""), make([]byte, 64)
		for b.Loop() {
			_, err := c.Write(p)
			must(b, err)
			_, err = io.ReadFull(c, p)
			must(b, err)
		}
	})
	for _, kind := range []struct {
		name, word, arg string
		bytes           int
	}{
		{"connection", "", "", 0},
		{"inwards", "fetch", "kernel", len(content)},
		{"outwards", "read", "file", len(content)},
	} {
		b.Run(kind.name, func(b *testing.B) {
			b.SetBytes(int64(kind.bytes))
			for b.Loop() {
				c := order(b, h.socket, kind.word, kind.arg)
				must(b, errors.Join(copyLarge(io.Discard, c), c.Close()))
			}
		})
	}
}
