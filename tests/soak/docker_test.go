//go:build soak

package soak

import (
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/debian"
	"github.com/ramify-vmm/ramify/tests/internal/harness"
)

// configureDocker does what the packages' scripts would have, and loads no module.
const configureDocker = `busybox mkdir -p /usr/local/bin /var/lib
for applet in $(busybox --list); do command -v $applet >/dev/null || busybox ln -s /bin/busybox /usr/local/bin/$applet; done
ln -s iptables-nft /usr/sbin/iptables
ln -s ip6tables-nft /usr/sbin/ip6tables
[ -e /var/run ] || ln -s /run /var/run
echo root:x:0:0::/root:/bin/sh >/etc/passwd
printf 'root:x:0:\ndocker:x:999:\n' >/etc/group`

// startDocker starts containerd itself, since dockerd gives it less time than an emulated host needs.
const startDocker = `await() { until "$@" >/dev/null 2>&1; do kill -0 $! || { cat /*.log >&2; exit 1; }; sleep 3; done; }
containerd >/containerd.log 2>&1 &
await grep -q 'successfully booted' /containerd.log
dockerd --containerd /run/containerd/containerd.sock >/dockerd.log 2>&1 &
await grep -q 'API listen on' /dockerd.log
mkdir -p /image/bin
cp /bin/busybox /image/bin
ln -s busybox /image/bin/sh
tar -C /image -c . | docker import - counter`

// counter keeps its number of visits in memory alone, and writes each one to its own root.
const counter = `n=0; while :; do n=$((n + 1)); echo $n >/next; busybox nc -l -p 80 -e busybox cat /next; done`

// visit reaches the container through the published port, which needs the bridge and NAT.
const visit = `until nc 172.17.0.1 8080 </dev/null | grep .; do sleep 1; done`

func TestSoakLinuxDockerContainerGoesOnInABranch(t *testing.T) {
	r := imageTest{harness.New(t, harness.Linux)}
	r.Must("image", "import", debian.Root(t, "docker.io", "kmod", "dash", "busybox-static"), "docker")
	source := r.Must("boot", "docker", "--mem", "768M", "--net", "none")
	r.Sh(source, configureDocker)
	r.Sh(source, startDocker)
	run := func(vm string, args ...string) string {
		t.Helper()
		return r.Must(append([]string{"exec", vm, "--"}, args...)...)
	}
	run(source, "docker", "run", "-d", "--name", "web", "-p", "8080:80", "counter", "sh", "-c", counter)
	r.want("the storage and the network", run(source, "docker", "inspect", "-f", "{{.Driver}} {{.NetworkSettings.Networks.bridge.Gateway}}", "web"), "overlay2 172.17.0.1")
	r.want("the first visit", r.Sh(source, visit), "1")

	child := r.Must("branch", source, "--verify")
	r.want("the child's visits", r.Sh(child, visit+";"+visit), "2\n3")
	r.want("the source's second visit", r.Sh(source, visit), "2")
	r.want("the child's container", run(child, "docker", "exec", "web", "busybox", "cat", "/next"), "4")
	r.want("a new container in the child", run(child, "docker", "run", "--rm", "counter", "busybox", "echo", "new"), "new")
	// This modprobe is kmod's, which reads only the binary indexes.
	r.Sh(child, "/sbin/modprobe vxlan; test -d /sys/module/udp_tunnel")
	t.Logf("dockerd ran a container that went on in a branch, with %d modules loaded, on the %s host", strings.Count(r.Sh(child, "cat /proc/modules"), "\n")+1, r.Host)
}
