package faults

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/ramify-vmm/ramify/tests/internal/inject"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

func TestDaemonStartsOnAFullDiskAndFreesIt(t *testing.T) {
	t.Parallel()
	r := newFixture(t)
	s := r.fresh("8K")
	r.tag(s.ID, "first")
	r.tag(s.ID, "second")
	r.calls.Handle(func(c inject.Call) unix.Errno {
		_, absent := os.Lstat(c.Path)
		if strings.HasPrefix(c.Path, r.home.Dir+"/") && (c.Op == inject.Write || c.Op == inject.Open && c.Flags&unix.O_CREAT != 0 && absent != nil) {
			return unix.ENOSPC
		}
		return 0
	})
	defer r.calls.Handle(nil)
	r.restart()
	r.untag("first")

	r.daemon.Kill()
	for _, name := range []string{"home.json", "history.db", "daemon.log"} {
		r.must(os.Remove(filepath.Join(r.home.Dir, name)))
	}
	r.restart()
	r.untag("second")
	if tags := r.tags(); len(tags) != 1 {
		t.Errorf("the tags are %q", tags)
	}
	r.calls.Handle(nil)
	r.wantNextSnapshot(s)
}

func TestAMoveToAFullDiskLeavesTheVMAtItsSource(t *testing.T) {
	t.Parallel()
	source, target := newFixture(t), emptyFixture(t)
	target.flags = []string{"--listen", "127.0.0.1:0", "--no-auth"}
	target.start()
	s := source.fresh("8K")
	move := func() error {
		_, err := source.api.Migrate(source.ctx(), s.ID, client.Target{URL: target.status().Listen}, api.ArrivalRequest{})
		return err
	}
	// The first is found before the guest is touched, and the second only once it runs on the target.
	for dir, phrase := range map[string]string{"/incoming/": "no room", "/vms/": "stays here"} {
		target.calls.Handle(func(c inject.Call) unix.Errno {
			if c.Op == inject.Write && strings.Contains(c.Path, dir) {
				return unix.ENOSPC
			}
			return 0
		})
		if err := move(); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("with %s full, the move has ended with %v", dir, err)
		}
		source.wantVM(s.ID, s.sum)
	}
	target.calls.Handle(nil)
	source.must(move())
	target.wantVM(s.ID, s.sum)
}
