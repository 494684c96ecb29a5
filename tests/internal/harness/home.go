// Package harness drives ramify's built programs in throw-away homes.
//
// A [Home] returns errors, so TestMain and main programs can use it. A [CLI] is
// a test's view of a home, and fails the test instead:
//
//	r := harness.New(t, harness.Workload)
//	r.Must("boot", "--workload", "idle", "--name", "w")
//	b := harness.MustJSON[api.Branch](r, "branch", "w")
//
// Tests that share a home get it from [Open] and call [Home.For].
package harness

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/ramify-vmm/ramify/vmm/client"
	"github.com/ramify-vmm/ramify/vmm/doctor"
)

// A Kind says which guests a home must be able to run.
type Kind int

// The kinds of home. RAMIFY_HOST=emulated puts either on the emulated host.
const (
	// Workload is on direct KVM if that runs at least ring 3.
	Workload Kind = iota
	// Linux is on the host that RAMIFY_HOST=auto picks.
	Linux
)

const shutdownTimeout = time.Minute

// loopbackOnly keeps every guest from sending anything out, even if a rule is broken.
const loopbackOnly = "RAMIFY_LOOPBACK_ONLY=true"

// A Home is a RAMIFY_HOME that lasts until Close. Its first command starts its daemon.
type Home struct {
	// Root is a temporary directory that holds Dir, and has room for the caller's files.
	Root string
	// Dir is RAMIFY_HOME. It does not exist before the first daemon.
	Dir string
	// Host is "kvm" or "emulated".
	Host string

	env []string
}

// Open makes a home. Its commands see env, a list of KEY=VALUE pairs, and none
// of the caller's own RAMIFY_ variables.
func Open(ctx context.Context, kind Kind, env ...string) (*Home, error) {
	want := doctor.Auto
	if os.Getenv("RAMIFY_HOST") == doctor.Emulated {
		want = doctor.Emulated
	} else if kind == Workload && doctor.Probe(ctx).Level >= doctor.Ring3 {
		want = doctor.KVM
	}
	host, _, err := doctor.Choose(ctx, want)
	if err != nil {
		return nil, err
	}
	root, err := os.MkdirTemp("", "ramify-")
	if err != nil {
		return nil, err
	}
	h := &Home{Host: host}
	// /proc names files by their real paths.
	if h.Root, err = filepath.EvalSymlinks(root); err == nil {
		err = h.Install("")
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(root))
	}
	h.Dir = filepath.Join(h.Root, "home")
	inherited := slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "RAMIFY_") })
	h.env = slices.Concat(inherited, []string{h.homeVariable(), "RAMIFY_HOST=" + want}, env, []string{loopbackOnly})
	return h, nil
}

// With returns the same home for commands that see further KEY=VALUE pairs. Close only the original.
func (h *Home) With(env ...string) *Home {
	view := *h
	view.env = slices.Concat(h.env, env, []string{loopbackOnly})
	return &view
}

func (h *Home) homeVariable() string { return "RAMIFY_HOME=" + h.Dir }

func (h *Home) bin() string { return filepath.Join(h.Root, "bin") }

// Install gives the home its own copies of the programs in dir, or with an empty
// dir of those on PATH, in place of any that it had. A process's executable then
// tells whose it is, and a build in the meantime changes nothing.
func (h *Home) Install(dir string) error {
	cli, err := exec.LookPath(filepath.Join(dir, "ramify"))
	if err != nil {
		return fmt.Errorf("%w: run `make build`, and put its bin directory first on PATH", err)
	}
	programs, err := filepath.Glob(cli + "*")
	if err := errors.Join(err, os.RemoveAll(h.bin()), os.Mkdir(h.bin(), 0o755)); err != nil {
		return err
	}
	for _, program := range programs {
		src, err := filepath.EvalSymlinks(program)
		if err != nil {
			return err
		}
		if err := linkOrCopy(src, filepath.Join(h.bin(), filepath.Base(program))); err != nil {
			return err
		}
	}
	return nil
}

func linkOrCopy(src, dst string) error {
	if os.Link(src, dst) == nil {
		return nil
	}
	// A child forked meanwhile would inherit the open copy, which then could not be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	in, err := os.Open(src)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := os.OpenFile(dst, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(out, in)
	return errors.Join(err, out.Close())
}

// Client returns a client of the home's socket, for the caller to close. It starts no daemon.
func (h *Home) Client() *client.Client { return client.New(h.Socket()) }

// HTTP returns a client that sends every request to the home's socket, and keeps no connection.
func (h *Home) HTTP() *http.Client {
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", h.Socket())
	}
	return &http.Client{Timeout: Timeout, Transport: &http.Transport{DisableKeepAlives: true, DialContext: dial}}
}

// Socket returns the path of the home's socket.
func (h *Home) Socket() string { return filepath.Join(h.Dir, "ramify.sock") }

// Log returns the daemon's log, which is empty if there is none.
func (h *Home) Log() string {
	text, _ := os.ReadFile(filepath.Join(h.Dir, "daemon.log"))
	return string(text)
}

// Close discards the VMs, ends the daemon, kills whatever that leaves, and
// removes Root. It reports a shutdown that failed, having cleaned up even so.
func (h *Home) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	_, err := h.Output(ctx, "shutdown", "--discard")
	return errors.Join(err, h.Kill(), os.RemoveAll(h.Root))
}
