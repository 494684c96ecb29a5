package agent

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestRenew(t *testing.T) {
	g := newGuest(t)
	must(t, g.Renew(t.Context(), "a-long-first-name"))
	// An open file stands in for a bind mount: both stay with the inode.
	bound, err := os.Open(g.identityDir + "/hostname")
	must(t, err)
	defer bound.Close()
	watch, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	must(t, err)
	defer closeAll(watch)
	_, err = unix.InotifyAddWatch(watch, g.identityDir, unix.IN_MOVED_TO)
	must(t, err)
	first, before := *g.machine, time.Now()

	must(t, g.Renew(t.Context(), "kid"))
	if m := g.machine; m.hostname != "kid" || m.entropy == first.entropy || m.clock.Before(before) {
		t.Errorf("the kernel was told %+v, and before that %+v", *m, first)
	}
	buf := make([]byte, 256)
	if n, _ := bound.Read(buf); string(buf[:n]) != "kid\n" {
		t.Errorf("the hostname file holds %q", buf[:n])
	}
	id, err := os.ReadFile(g.identityDir + "/machine-id")
	if must(t, err); len(id) != 33 {
		t.Errorf("the machine id is %q", id)
	}
	expectFile(t, g.identityDir+"/identity", "hostname=kid\nmachine_id="+string(id))
	if n, err := unix.Read(watch, buf); err != nil || !strings.Contains(string(buf[:n]), "identity") {
		t.Errorf("a watcher saw %q, %v", buf, err)
	}
}

func TestRenewReportsEachFailure(t *testing.T) {
	for _, m := range []fakeMachine{{reseedErr: unix.EPERM}, {hostnameErr: unix.EPERM}} {
		g := newGuest(t)
		*g.machine = m
		if err := g.Renew(t.Context(), "a"); !errors.Is(err, unix.EPERM) {
			t.Errorf("%+v: got %v, want EPERM", m, err)
		}
		if _, err := os.Stat(g.identityDir + "/identity"); err == nil {
			t.Errorf("%+v: watchers were told of a renewal that failed", m)
		}
	}
}
