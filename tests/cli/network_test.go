package cli

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// web keeps no connection, which would else be inherited.
var web = http.Client{Timeout: harness.Timeout, Transport: &http.Transport{DisableKeepAlives: true}}

func fetch(t *testing.T, port api.Port, path string) string {
	t.Helper()
	response, err := web.Get("http://" + port.Host.String() + path)
	succeed(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	succeed(t, err)
	return strings.TrimSpace(string(body))
}

func noise(size int64) io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), size) }

func digest(t *testing.T, r io.Reader) string {
	t.Helper()
	hash := sha256.New()
	_, err := io.Copy(hash, r)
	succeed(t, err)
	return fmt.Sprintf("%x", hash.Sum(nil))
}

func TestNetworkSurvivesABranch(t *testing.T) {
	t.Parallel()
	r := shared.For(t)
	const size = 24 << 20 // more than all the buffers on the way hold
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.Copy(w, noise(size)) }))
	defer mirror.Close()
	idle, err := net.Listen("tcp", "127.0.0.1:0")
	succeed(t, err)
	defer idle.Close()
	portOf := func(l net.Listener) int { return l.Addr().(*net.TCPAddr).Port }

	source := boot(r, "-p", "80", "--net", "none", "--allow", fmt.Sprintf("host:%d,127.0.0.1:%d", portOf(mirror.Listener), portOf(idle)))
	equal(t, "the guest's address", source.GuestAddr, "10.0.2.15")
	equal(t, "the host's address", source.Ports[0].Host.Addr().String(), "127.0.0.1")
	equal(t, "packets sent unasked", r.Sh(source.ID, fmt.Sprintf(`cat /sys/class/net/eth0/statistics/tx_packets
		mkdir /www; echo then >/www/state; wget -q -O /www/large http://host.ramify.internal:%d/
		httpd -h /www; wget -q -O /dev/null http://$(hostname)/state`, portOf(mirror.Listener))), "0")

	// The guest holds a connection on which it waits, and which only a reset can end.
	waiter := r.Must("exec", "-d", source.ID, "--", "nc", "10.0.2.2", fmt.Sprint(portOf(idle)), "-e", "sh", "-c", "echo hello; head -n 1 2>/heard; echo $? >>/heard")
	held, err := idle.Accept()
	succeed(t, err)
	defer held.Close()
	succeed(t, held.SetDeadline(time.Now().Add(harness.Timeout)))
	_, err = io.ReadFull(held, make([]byte, len("hello\n")))
	succeed(t, err)

	download, err := web.Get("http://" + source.Ports[0].Host.String() + "/large")
	succeed(t, err)
	defer download.Body.Close()
	head := make([]byte, 1<<20)
	_, err = io.ReadFull(download.Body, head)
	succeed(t, err)
	tag := tagFor(r, "busy")
	b := harness.MustJSON[api.Branch](r, "branch", source.ID, "-n", "2", "--verify", "--tag", tag, "--deny", fmt.Sprintf(":%d", portOf(idle)))
	removeLater(r, b.Children...)
	equal(t, "verified", b.Verified, true)
	equal(t, "the download", digest(t, io.MultiReader(strings.NewReader(string(head)), download.Body)), digest(t, noise(size)))

	r.Sh(source.ID, "echo now >/www/state")
	equal(t, "the source's state", fetch(t, source.Ports[0], "/state"), "now")
	for _, child := range b.Sandboxes {
		equal(t, "a child's state", fetch(t, child.Ports[0], "/state"), "then")
	}
	child := b.Sandboxes[0]
	contains(t, "ls", r.Must("ls"), child.Ports[0].Host.String()+"->80")
	r.Try("job", "logs", "-f", child.ID, waiter)
	contains(t, "the child's inherited connection", r.Sh(child.ID, "cat /heard"), "head: standard input")
	_, err = io.WriteString(held, "still here\n")
	succeed(t, err)
	echoed, err := io.ReadAll(held)
	succeed(t, err)
	equal(t, "the source's connection", string(echoed), "still here\n")

	t.Run("rules", func(t *testing.T) {
		said := r.Sh(child.ID, fmt.Sprintf(`exec 2>&1; wget -q --spider http://10.0.2.2:%d/ && echo inherited
			! nc 10.0.2.2 %d; ! nc 10.0.2.2 %d; ! wget -q http://refused.invalid/`, portOf(mirror.Listener), portOf(idle), source.Ports[0].Host.Port()))
		contains(t, "the child's attempts", said, "inherited", "bad address")
		equal(t, "refused connections", strings.Count(said, "Connection refused"), 2)
		contains(t, "the log", r.Log(), "egress refused", "the rule deny 0.0.0.0/0:", "to="+source.Ports[0].Host.String(), "to=refused.invalid")
	})
	t.Run("rate limit", func(t *testing.T) {
		const read = "dd if=/dev/vda of=/dev/null bs=4k count=10 iflag=direct"
		slow := harness.MustJSON[api.Branch](r, "branch", source.ID, "--rate-limit", "2ops").Sandboxes[0]
		removeLater(r, slow.ID)
		began := time.Now()
		if r.Sh(slow.ID, read); time.Since(began) < 3*time.Second {
			t.Errorf("ten reads took %s", time.Since(began))
		}
		// These reads would take hours.
		r.Sh(slow.ID, "mkfifo /dev/shm/go /dev/shm/done; (read x </dev/shm/go; "+read+"; echo >/dev/shm/done) >/dev/null 2>&1 &")
		r.Must("update", slow.ID, "--rate-limit", "1B")
		r.Sh(slow.ID, "echo >/dev/shm/go")
		freed := harness.MustJSON[api.Branch](r, "branch", slow.ID).Sandboxes[0]
		removeLater(r, freed.ID)
		r.Must("update", freed.ID, "--rate-limit", "0")
		r.Sh(freed.ID, "read x </dev/shm/done")
		// A tag first has the guest write to its disk.
		r.Must("snapshot", "create", slow.ID, tagFor(r, "slow"))
		equal(t, "a checkpoint that gave up", strings.Contains(r.Log(), "has just deleted"), false)
		r.Must("rm", slow.ID)
	})
	t.Run("rollback", func(t *testing.T) {
		r.Must("rollback", source.ID, tag)
		r.Try("job", "logs", "-f", source.ID, waiter)
		contains(t, "the old connection", r.Sh(source.ID, "cat /heard"), "head: standard input")
		equal(t, "the state", fetch(t, source.Ports[0], "/state"), "then")
	})
	t.Run("suspension", func(t *testing.T) {
		taken := r.Try("resume", tag, "-p", fmt.Sprintf("%d:80", child.Ports[0].Host.Port()))
		contains(t, "the error", taken.Stderr, fmt.Sprintf("port %d of 127.0.0.1 is in use", child.Ports[0].Host.Port()))
		stored := tagFor(r, "suspended")
		r.Must("suspend", child.ID, "--tag", stored)
		resumed := harness.MustJSON[[]api.Sandbox](r, "resume", stored)[0]
		removeLater(r, resumed.ID)
		equal(t, "the rules and ports", fmt.Sprint(resumed.Egress, resumed.Ports), fmt.Sprint(child.Egress, child.Ports))
		equal(t, "the state", fetch(t, resumed.Ports[0], "/state"), "then")
	})
}
