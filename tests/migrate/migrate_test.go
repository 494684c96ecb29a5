package migrate

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/tests/soak"
	"github.com/ramify-vmm/ramify/vmm/api"
)

const mib = 1 << 20

func TestAWriterMovesAroundThreeDaemons(t *testing.T) { moveAround(t, 6) }

func moveAround(t *testing.T, moves int) {
	nodes := []*node{newNode(t, harness.Workload), newNode(t, harness.Workload), newNode(t, harness.Workload)}
	nodes[0].Must("boot", "--workload", "random:16M", "--mem", "128M", "--name", "w", "--label", "k=v", "--deny", "203.0.113.0/24", "--ttl", "10h")
	before, random, at := nodes[0].find("w"), soak.Random(t), 0
	for range moves {
		next := (at + 1 + random.IntN(2)) % 3
		m := nodes[at].move("w", nodes[next])
		if left := nodes[at].find("w"); left.ID != "" || !reflect.DeepEqual(m.IDs, []string{before.ID}) {
			t.Fatalf("the source has %+v after %+v", left, m)
		}
		at = next
		nodes[at].Must("exec", "w", "--", "verify")
	}
	nodes[at].Must("exec", "w", "--", "verify", "all")
	after := nodes[at].find("w")
	kept := func(vm api.Sandbox) []any {
		return []any{vm.ID, vm.Name, vm.Labels, vm.Egress, vm.CreatedAtUnix, vm.State}
	}
	if !reflect.DeepEqual(kept(after), kept(before)) || after.ExpiresAtUnix < before.ExpiresAtUnix {
		t.Errorf("the VM was %+v and is %+v", before, after)
	}
}

func TestOnlyWhatTheTargetLacksIsSent(t *testing.T) {
	a, b := newNode(t, harness.Workload), newNode(t, harness.Workload)
	a.Must("boot", "--workload", "touch:64M", "--mem", "256M", "--name", "model")
	a.Must("snapshot", "create", "model", "template")
	file := filepath.Join(a.Root, "template.snap")
	a.Must("snapshot", "export", "template", file)
	b.Must("snapshot", "import", file)
	a.Must("resume", "template", "--name", "w")

	step := func(from, to *node, vm string, changed int64, args ...string) {
		t.Helper()
		from.Must("exec", "w", "--", "touch", fmt.Sprint(changed))
		sum := from.Must("exec", "w", "--", "sum")
		m := harness.MustJSON[api.Migration](from.CLI, append(args, "w", "--to", to.url)...)
		if bytes := m.SentBytes(); bytes < changed*mib || bytes > changed*mib*5/4 {
			t.Errorf("%v sent %d bytes for %d MiB", args, bytes, changed)
		}
		if got := to.Must("exec", vm, "--", "sum"); got != sum {
			t.Fatalf("after %v the memory is %s, and not %s", args, got, sum)
		}
		to.Must("exec", vm, "--", "verify", "all")
	}
	step(a, b, "child-2", 8, "branch", "-n", "2", "--name", "child", "--tag", "far")
	step(a, b, "later", 2, "branch", "--name", "later")
	step(a, b, "w", 3, "migrate")
	step(b, a, "w", 4, "migrate")
	a.Must("prune")
	if m := a.move("w", b); m.SentBytes() < 4*mib+3*mib {
		t.Errorf("after a prune, only %v were sent", m.Rounds)
	}
	b.Must("exec", b.Must("resume", "far"), "--", "verify", "all")
	if child := b.find("later"); child.BranchedFrom != b.find("w").ID {
		t.Errorf("the child is %+v", child)
	}
}

func TestWhatCannotMoveIsRefusedAndRunsOn(t *testing.T) {
	a, b := newNode(t, harness.Workload), newNode(t, harness.Workload, "--max-sandboxes", "1")
	a.Must("boot", "--workload", "touch:1M", "--mem", "64M", "--name", "w")
	pid := a.find("w").PID
	b.Must("boot", "--workload", "idle", "--mem", "64M", "--name", "w")
	a.Fails("is in use there", "migrate", "w", "--to", b.url)
	a.Fails("is in use there", "migrate", "w", "--to", a.url)
	b.Must("rename", "w", "other")
	a.Fails("limit of 1", "migrate", "w", "--to", b.url)
	b.Must("rm", "other")
	a.With("RAMIFY_TOKEN=wrong").For(t).Fails("token is missing or wrong", "migrate", "w", "--to", b.url)
	a.Fails("no VM", "migrate", "absent", "--to", b.url)
	a.Fails("--to", "migrate", "w")
	a.Fails("live and whole", "branch", "w", "--verify", "--to", b.url)
	if vm := a.find("w"); vm.PID != pid || vm.MovingTo != "" || b.find("w").ID != "" {
		t.Errorf("the VM is %+v", vm)
	}
	a.Must("exec", "w", "--", "verify", "all")
	a.Must("suspend", "w")
	a.Fails("is suspended", "migrate", "w", "--to", b.url)
}

func TestAVMMovesOverTLSToTheDaemonThatItTrusts(t *testing.T) {
	certificate, key := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	check(t, harness.WriteCertificate(certificate, key))
	a, b := newNode(t, harness.Workload), newNode(t, harness.Workload, "--tls-cert", certificate, "--tls-key", key)
	a.Must("boot", "--workload", "random:8M", "--mem", "64M", "--name", "w")
	a.Fails("certificate", "migrate", "w", "--to", "https://"+b.url)
	a.Fails("holds no certificate", "migrate", "w", "--to", "https://"+b.url, "--to-tls-ca", "/dev/null")
	// The target's token is by default the one in the source's settings.
	settings := filepath.Join(t.TempDir(), "settings.toml")
	check(t, os.WriteFile(settings, fmt.Appendf(nil, "token-file = %q", filepath.Join(a.Root, "token")), 0o600))
	a.With("RAMIFY_TOKEN=").For(t).Must("migrate", "w", "--to", "https://"+b.url, "--to-tls-ca", certificate, "--config", settings)
	b.Must("exec", "w", "--", "verify", "all")
}

func TestLinuxGoesOnWithItsJobsDiskAndPorts(t *testing.T) {
	a, b := newNode(t, harness.Linux), newNode(t, harness.Linux)
	a.CLI = a.With("KEY=the-value").For(t)
	a.Must("boot", "--mem", "128M", "--name", "vm", "-p", "80", "-e", "GREETING=hello", "--secret", "KEY@api.example.com")
	a.Sh("vm", "mkdir /www; head -c 3000000 /dev/urandom >/data; md5sum /data >/www/sum; httpd -h /www")
	job := a.Must("exec", "-d", "vm", "--", "sh", "-c", `i=0; until [ -e /stop ]; do i=$((i+1)); echo $i $(cut -d' ' -f1 /proc/uptime); echo $i >>/log; sync; sleep 0.05; done`)
	a.Fails("--secret", "migrate", "vm", "--to", b.url)
	a.Must("migrate", "vm", "--to", b.url, "--secret", "KEY@api.example.com")
	b.Sh("vm", `test "$GREETING" = hello; test -n "$KEY"; test "$(hostname)" = vm`)
	back := harness.MustJSON[api.Migration](b.With("KEY=another").For(t), "migrate", "vm", "--to", a.url, "--secret", "KEY@api.example.com")
	if back.SentBytes() > 40*mib {
		t.Errorf("the move back sent %v", back.Rounds)
	}

	response, err := http.Get("http://" + a.find("vm").Ports[0].Host.String() + "/sum")
	check(t, err)
	defer response.Body.Close()
	sum, err := io.ReadAll(response.Body)
	check(t, err)
	a.Sh("vm", "touch /stop")
	lines := wantNoGap(t, a.Must("job", "logs", "-f", "vm", job))
	a.Must("restart", "vm")
	if got, want := a.Sh("vm", "md5sum /data; wc -l </log"), fmt.Sprint(string(sum), lines); got != want {
		t.Errorf("after a boot the disk has %q, and not %q", got, want)
	}

	a.Must("boot", "--mem", "128M", "--name", "mounted", "-v", t.TempDir()+":/work")
	a.Fails("cannot follow", "migrate", "mounted", "--to", b.url)
}

// wantNoGap returns how many lines a job has printed. Each has its number and then clocks, none of which may go back.
func wantNoGap(t *testing.T, output string) int {
	t.Helper()
	lines, earlier := strings.Split(output, "\n"), map[int]float64{}
	for i, line := range lines {
		for j, field := range strings.Fields(line) {
			value, err := strconv.ParseFloat(field, 64)
			if err != nil || j == 0 && int(value) != i+1 || value < earlier[j] {
				t.Fatalf("line %d of the job's output is %q, after %v", i+1, line, earlier)
			}
			earlier[j] = value
		}
	}
	return len(lines)
}
