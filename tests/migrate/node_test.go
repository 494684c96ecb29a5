// Package migrate moves and branches VMs between real daemons, and breaks each step.
package migrate

import (
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

const token = "the-token-of-every-node"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A node is a daemon behind a relay, which keeps its URL when the daemon is restarted.
type node struct {
	harness.CLI
	api     *client.Client
	url     string
	args    []string
	daemon  *harness.Daemon
	address atomic.Pointer[string]
	// onTurn, if set, is called before the relay passes on a response, or the first bytes after
	// one. If it returns false, the connection is cut in their place.
	onTurn atomic.Pointer[func() bool]
}

func newNode(t *testing.T, kind harness.Kind, args ...string) *node {
	n := &node{CLI: harness.New(t, kind, "RAMIFY_TOKEN="+token)}
	file := filepath.Join(n.Root, "token")
	check(t, os.WriteFile(file, []byte(token), 0o600))
	n.args, n.api = append([]string{"--listen", "127.0.0.1:0", "--token-file", file}, args...), n.Client()
	t.Cleanup(n.api.Close)
	n.start()
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { check(t, l.Close()) })
	n.url = l.Addr().String()
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go n.relay(conn)
		}
	}()
	return n
}

func (n *node) start() {
	var err error
	n.daemon, err = n.Serve(harness.Context(n.T), nil, n.args...)
	check(n.T, err)
	n.address.Store(new(n.daemon.Address()))
}

func (n *node) relay(from net.Conn) {
	defer from.Close()
	to, err := new(net.Dialer).DialContext(n.T.Context(), "tcp", *n.address.Load())
	if err != nil {
		return
	}
	var last atomic.Pointer[net.Conn]
	var both sync.WaitGroup
	pass := func(src, dst *net.Conn) {
		defer func() { _, _ = from.Close(), to.Close() }()
		for buffer := make([]byte, 1<<20); ; {
			count, err := (*src).Read(buffer)
			if hook := n.onTurn.Load(); err != nil || (last.Swap(src) != src || src == &to) && hook != nil && !(*hook)() {
				return
			}
			if _, err := (*dst).Write(buffer[:count]); err != nil {
				return
			}
		}
	}
	both.Go(func() { pass(&from, &to) })
	both.Go(func() { pass(&to, &from) })
	both.Wait()
}

func (n *node) killWorkers() {
	all, _ := n.Processes() // the test fails later if its home cannot be read
	for _, p := range all {
		if p.Name == "ramify-worker" {
			_ = n.KillProcess(p.PID) // it may have ended
		}
	}
}

func (n *node) target() client.Target { return client.Target{URL: n.url, Token: token} }

func (n *node) move(vm string, to *node) api.Migration {
	n.T.Helper()
	return harness.MustJSON[api.Migration](n.CLI, "migrate", vm, "--to", to.url)
}

// find returns a VM with no id if there is none.
func (n *node) find(name string) api.Sandbox {
	n.T.Helper()
	vm, err := n.api.Sandbox(harness.Context(n.T), name)
	if !api.HasCode(err, api.CodeNotFound) {
		check(n.T, err)
	}
	return vm
}
