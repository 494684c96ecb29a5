//go:build soak

package soak

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/ramify-vmm/ramify/tests/internal/debian"
	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// An imageTest runs one container image.
type imageTest struct{ harness.CLI }

func (r imageTest) must(err error) {
	r.T.Helper()
	if err != nil {
		r.T.Fatal(err)
	}
}

func (r imageTest) want(what, got, want string) {
	r.T.Helper()
	if got != want {
		r.T.Fatalf("%s: got %q, want %q", what, got, want)
	}
}

// build imports Debian's packages, under a layer with what a script makes in an empty directory.
// Its directory "owned" is a third layer, which belongs to user 999. PostgreSQL's large JIT compiler is left out.
func (r imageTest) build(image string, config v1.Config, script string, packages ...string) {
	r.T.Helper()
	work := r.T.TempDir()
	run := func(script string, args ...string) []byte {
		cmd := exec.CommandContext(r.T.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
		cmd.Dir = work
		out, err := cmd.Output()
		r.must(err)
		return out
	}
	run("umask 022; mkdir -p owned; " + script)
	built, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", Config: config})
	r.must(err)
	for _, layer := range [][]byte{
		run(`tar -c --owner=0 --group=0 --exclude='libLLVM*' --exclude='libz3*' -C "$1" .`, debian.Root(r.T, packages...)),
		run("tar -c --owner=0 --group=0 --exclude=owned *"),
		run("cd owned; find . -mindepth 1 -empty | tar -c --owner=999 --group=999 -T -"),
	} {
		built, err = mutate.AppendLayers(built, static.NewLayer(layer, types.DockerUncompressedLayer))
		r.must(err)
	}
	saved := filepath.Join(r.T.TempDir(), "saved.tar")
	r.must(tarball.WriteToFile(saved, name.MustParseReference("test:1"), built))
	r.Must("image", "import", saved, image)
}

func (r imageTest) await(vm string, done func(api.Sandbox) bool) {
	r.T.Helper()
	c := r.Client()
	defer c.Close()
	for limit := time.Now().Add(harness.Timeout); ; time.Sleep(time.Second) {
		status, err := c.Sandbox(r.T.Context(), vm)
		if r.must(err); done(status) {
			return
		} else if time.Now().After(limit) {
			r.T.Fatalf("the VM is still %+v", status)
		}
	}
}

// awaitReboot waits until a VM runs in another worker.
func (r imageTest) awaitReboot(before api.Sandbox) {
	r.T.Helper()
	r.await(before.ID, func(s api.Sandbox) bool { return s.PID != 0 && s.PID != before.PID })
}

// systemdFiles does what the packages' scripts would have.
const systemdFiles = `mkdir -p etc/systemd/system/multi-user.target.wants
echo root:x:0:0::/root:/bin/sh >etc/passwd
echo root:x:0: >etc/group
printf '[Service]\nExecStart=/bin/sleep infinity\nExecStop=/bin/sh -c "echo stopped >>/stops"\nMemoryMax=32M\n' >etc/systemd/system/own.service
ln -s ../own.service etc/systemd/system/multi-user.target.wants`

func TestSoakLinuxSystemdReachesRunning(t *testing.T) {
	r := imageTest{harness.New(t, harness.Linux)}
	r.build("systemd", v1.Config{Cmd: []string{"/sbin/init"}, StopSignal: "SIGRTMIN+3"}, systemdFiles,
		"systemd-sysv", "base-files", "dash", "coreutils", "grep", "util-linux")
	vm := harness.MustJSON[api.Sandbox](r.CLI, "boot", "systemd", "--mem", "256M")
	state := func(vm string) string {
		return r.Sh(vm, "until [ -S /run/systemd/private ]; do sleep 1; done; systemctl is-system-running --wait || systemctl --failed")
	}
	r.want("the system", state(vm.ID), "running")
	r.want("process 1, a service's limit and the identity", r.Sh(vm.ID, `cat /proc/1/comm /sys/fs/cgroup$(systemctl show -P ControlGroup own)/memory.max; grep host /run/ramify/identity`),
		"systemd\n33554432\nhostname="+vm.ID)

	child := r.Must("branch", vm.ID, "--verify")
	r.want("the child", state(child), "running")
	r.Try("exec", child, "--", "poweroff")
	r.await(child, func(s api.Sandbox) bool { return s.State == api.StateExited })

	r.Try("exec", vm.ID, "--", "reboot")
	r.awaitReboot(vm)
	r.want("after a reboot", state(vm.ID), "running")
	r.Must("restart", "--timeout", "2m", vm.ID)
	r.want("after a restart", state(vm.ID), "running")
	r.want("the orderly stops of the service", r.Sh(vm.ID, "cat /stops"), "stopped\nstopped")
}

// postgresFiles has an entry point in the manner of the official image's.
// It syncs once, since a thousand flushes take minutes on the emulated host.
const postgresFiles = `mkdir -p etc owned/run/postgresql owned/data
chmod 700 owned/data
printf 'root:x:0:0::/root:/bin/sh\npostgres:x:999:999::/data:/bin/sh\n' >etc/passwd
printf 'root:x:0:\npostgres:x:999:\n' >etc/group
mkdir var; ln -s /run var/run
cat >enter <<'END'
#!/bin/sh -e
PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
[ -s "$PGDATA/PG_VERSION" ] || { initdb --locale=C --auth=trust --no-sync; sync; }
exec "$@"
END
chmod 755 enter`

// query waits for the server, and uses the socket in the image's /run.
const query = `PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; until [ -S /run/postgresql/.s.PGSQL.5432 ] && pg_isready -q; do sleep 2; done; psql -qAtc "$0"`

func TestSoakLinuxPostgreSQLIsClonedAndRecovers(t *testing.T) {
	r := imageTest{harness.New(t, harness.Linux)}
	r.build("postgres", v1.Config{
		Entrypoint: []string{"/enter"}, Cmd: []string{"postgres"}, User: "postgres", Env: []string{"PGDATA=/data"},
		StopSignal: "SIGINT", Volumes: map[string]struct{}{"/data": {}},
	}, postgresFiles, "postgresql", "base-files", "dash", "coreutils")
	vm := harness.MustJSON[api.Sandbox](r.CLI, "boot", "postgres", "--mem", "384M")
	sql := func(statements string) string { return r.Must("exec", vm.ID, "--", "sh", "-c", query, statements) }
	const total = "select count(*), sum(n) from t"
	sql("create table t as select generate_series(1, 1000) n")
	r.want("the server's process and user", r.Sh(vm.ID, "head -1 /data/postmaster.pid; stat -c %U /proc/1/status"), "1\npostgres")
	r.Must("snapshot", "create", vm.ID, "seeded")

	for range 2 {
		r.want("a clone", r.Must("run", "--from", "seeded", "--", "sh", "-c", query, "with gone as (delete from t returning n) select count(*) from gone"), "1000")
	}
	r.want("the source", sql("insert into t values (1001); "+total), "1001|501501")

	r.must(r.Kill())
	r.Must("start", vm.ID)
	r.want("after the kill", sql(total), "1001|501501")
	r.Must("stop", "--timeout", "2m", vm.ID)
	log := r.Must("logs", vm.ID)
	for _, line := range []string{"automatic recovery in progress", "received fast shutdown request", "database system is shut down"} {
		if !strings.Contains(log, line) {
			t.Errorf("the log lacks %q:\n%s", line, log)
		}
	}
}
