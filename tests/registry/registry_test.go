package registry

import (
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/tests/registrytest"
	"github.com/ramify-vmm/ramify/vmm/api"
)

func TestASnapshotIsPushedAndPulledWholeThroughCuts(t *testing.T) {
	s := newServer(t)
	a, b := harness.New(t, harness.Workload, s.env(registrytest.Password)...), harness.New(t, harness.Workload, s.env(registrytest.Password)...)
	ref := s.host() + "/team/w:1"
	a.Must("boot", "--workload", "touch:48M", "--mem", "128M", "--name", "w")
	a.Must("snapshot", "create", "w", "t")
	a.With(s.env("wrong")...).For(t).Fails("refused your login", "snapshot", "push", "t", ref)
	a.Must("snapshot", "push", "t", ref)
	pushCuts := s.cuts.Load()
	b.With("SSL_CERT_FILE=/dev/null").For(t).Fails("is not trusted", "snapshot", "pull", ref)
	b.With(s.env("")...).For(t).Fails("docker login", "resume", ref)
	b.Must("snapshot", "pull", ref)
	if pushCuts == 0 || s.cuts.Load() == pushCuts {
		t.Errorf("%d of %d cuts met the push", pushCuts, s.cuts.Load())
	}
	// The tag is taken, so the first of these makes another and the second finds that.
	for _, source := range []string{"t", ref, ref} {
		if got, want := b.Must("exec", b.Must("resume", source), "--", "sum"), a.Must("exec", "w", "--", "sum"); got != want {
			t.Errorf("the memory from %s is %s, and not %s", source, got, want)
		}
	}
	if tags := harness.MustJSON[[]api.Snapshot](b, "snapshot", "ls"); len(tags) != 2 || !strings.HasPrefix(tags[1].Reference, s.host()+"/team/w@sha256:") {
		t.Errorf("the tags are %+v", tags)
	}
}

// awaitListed returns the output of ls once it has a phrase. No event says that a pull has stalled.
func awaitListed(c harness.CLI, phrase string) string {
	c.T.Helper()
	ctx := harness.Context(c.T)
	for {
		list := c.Must("ls")
		if strings.Contains(list, phrase) {
			return list
		} else if ctx.Err() != nil {
			c.T.Fatalf("ls does not say %q:\n%s", phrase, list)
		}
	}
}

func TestLinuxRunsFromARegistryThatComesAndGoes(t *testing.T) {
	s := newServer(t)
	a, b := harness.New(t, harness.Linux, s.env(registrytest.Password)...), harness.New(t, harness.Linux, s.env(registrytest.Password)...)
	ref := s.host() + "/team/linux:1"
	a.Must("boot", "--mem", "128M", "--name", "model")
	want := a.Sh("model", "head -c 12000000 /dev/urandom >/far; md5sum /far; sync; echo 1 >/proc/sys/vm/drop_caches")
	job := a.Must("exec", "-d", "model", "--", "sh", "-c", "while [ $(hostname) = model ]; do sleep 0.1; done; md5sum /far")
	a.Must("snapshot", "create", "model", "t")
	a.Must("snapshot", "push", "t", ref)
	a.Must("shutdown", "--discard")

	s.away.Store(true)
	b.Must("resume", ref, "--name", "vm")
	if tag := harness.MustJSON[api.SnapshotDetail](b, "snapshot", "info", "t"); tag.Status != api.SnapshotPulling || tag.Pull.MissingBytes < 12000000 {
		t.Fatalf("the tag is %+v, with %+v", tag, tag.Pull)
	}
	awaitListed(b, "to pull: "+s.host()+" responded with an error (410")
	b.Fails("still in its registry", "snapshot", "create", "vm", "early")
	b.Fails("still in its registry", "snapshot", "export", "t", "/dev/null")
	b.Must("branch", "vm", "--name", "child")
	b.Must("suspend", "child")
	b.Must("snapshot", "rm", "t")

	s.expireTokens()
	s.away.Store(false)
	_, renewal, _ := strings.Cut(awaitListed(b, "has expired"), "`ramify ")
	renewal, _, _ = strings.Cut(renewal, "`")
	b.Must(strings.Fields(renewal)...)
	b.Must("start", "child")
	for _, vm := range []string{"vm", "child"} {
		if got := b.Must("job", "logs", "-f", vm, job); got != want {
			t.Errorf("%s has read %q, and not %q", vm, got, want)
		}
	}
	b.Must("snapshot", "create", "vm", "whole")
	b.Must("snapshot", "verify")
	if list := b.Must("ls"); strings.Contains(list, "to pull") {
		t.Errorf("after the pull, ls says\n%s", list)
	}
	for said := range s.daemonSaid.Range {
		if scope, _ := s.scopes.Load(said); said != "" && scope != "repository:team/linux:pull" {
			t.Errorf("the daemon had %q, for %v", said, scope)
		}
	}
}
