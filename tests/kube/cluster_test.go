//go:build outside

package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/tests/registrytest"
	"github.com/ramify-vmm/ramify/vmm/api"
)

const prefix = api.KubernetesGroup + "/"

// A cluster has the controllers, each with the chart's own account.
type cluster struct {
	*controlPlane
	registry   *registrytest.Registry
	nodes      map[string]*node
	controller *process
}

// A process can be killed and started again.
type process struct {
	start func() (kill func())
	kill  func()
}

func (p *process) restart() {
	if p.kill != nil {
		p.kill()
	}
	p.kill = p.start()
}

type node struct {
	harness.CLI
	name               string
	daemon, controller process
	serving            *harness.Daemon
}

func newCluster(t testing.TB) *cluster {
	c := &cluster{controlPlane: newControlPlane(t), registry: registrytest.Start(t), nodes: map[string]*node{}, controller: &process{}}
	c.write("token", "the-token-of-every-daemon")
	config := c.kubeconfig("cluster", c.kubectl("create", "token", "ramify-cluster", "--namespace=ramify"))
	c.controller.start = func() func() {
		return c.background("cluster", []string{"KUBECONFIG=" + config}, "ramify-kube", "cluster", "ramify.test/ramify")
	}
	c.controller.restart()
	return c
}

// in returns the cluster for a subtest.
func (c *cluster) in(t *testing.T) *cluster {
	plane, sub := *c.controlPlane, *c
	plane.TB, sub.controlPlane = t, &plane
	return &sub
}

// addNode has room for that many CPUs. Only the emulated host has a cgroup to give.
func (c *cluster) addNode(name string, kind harness.Kind, cpus int) *node {
	c.apply(fmt.Sprintf(`{apiVersion: v1, kind: Node, metadata: {name: %s}, status: {conditions: [{type: Ready, status: "True"}], capacity: {cpu: %d, memory: 1Ti, pods: 1000}}}`, name, cpus))
	dir := filepath.Join(c.dir, name)
	c.must("", "ramify-kube", "certificate", dir, "127.0.0.1")
	env := append(c.registry.Env(c, registrytest.Password), "RAMIFY_TOKEN_FILE="+filepath.Join(c.dir, "token"), "RAMIFY_TLS_CERT="+dir+"/tls.crt", "RAMIFY_TLS_KEY="+dir+"/tls.key")
	n, address := &node{CLI: harness.New(c, kind, env...), name: name}, freeAddress(c)
	n.daemon.start = func() func() {
		ctx, cancel := context.WithTimeout(c.Context(), *waitLimit)
		defer cancel()
		daemon, err := n.Serve(ctx, startNiced, "--listen", address, "--suspend-on-exit")
		check(c, err)
		n.serving = daemon
		return daemon.Kill
	}
	token := c.kubectl("create", "token", "ramify-node", "--namespace=ramify", "--bound-object-kind=Node", "--bound-object-name="+name)
	env = append(env, "RAMIFY_HOME="+n.Dir, "KUBECONFIG="+c.kubeconfig(name, token))
	n.controller.start = func() func() {
		return c.background(name, env, "ramify-kube", "node", name, "127.0.0.1", "--repository", c.registry.Host+"/snapshots", fmt.Sprint("--unlimited=", n.Host != api.HostEmulated))
	}
	n.daemon.restart()
	n.controller.restart()
	c.kubectl("wait", "node/"+name, `--for=jsonpath={.metadata.labels.ramify-vmm\.github\.io/cpu-vendor}`, "--timeout="+(*waitLimit-time.Second).String())
	c.nodes[name] = n
	return n
}

// startNiced keeps guests that never stop writing from starving the control plane.
func startNiced(cmd *exec.Cmd) error {
	nice, err := exec.LookPath("nice")
	if err != nil {
		return err
	}
	cmd.Path, cmd.Args = nice, append([]string{nice, cmd.Path}, cmd.Args[1:]...)
	return cmd.Start()
}

func (c *cluster) apply(objects ...string) {
	c.Helper()
	c.must("---\n"+strings.Join(objects, "\n---\n"), "kubectl", "apply", "--filename=-")
}

func object(kind, name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: %sv1alpha1, kind: %s, metadata: {name: %s}, spec: {%s}}", prefix, kind, name, spec)
}

func sandbox(name, spec string) string { return object("Sandbox", name, spec) }

func (c *cluster) awaitReady(names ...string) {
	c.Helper()
	c.kubectl(append([]string{"wait", "--for=condition=Ready", "--timeout=" + (*waitLimit - time.Second).String()}, names...)...)
}

// A state is the status of a Sandbox or a Snapshot.
type state struct {
	Phase, Node, VM, Reference string
	Conditions                 []struct{ Type, Reason, Message string }
}

// states returns those of a namespace's resources, by their names.
func (c *cluster) states(namespace, resource string) map[string]state {
	c.Helper()
	var list struct {
		Items []struct {
			Metadata struct{ Name string }
			Status   state
		}
	}
	text, err := c.request("GET /apis/"+prefix+"v1alpha1/namespaces/"+namespace+"/"+resource, "")
	check(c, errors.Join(err, json.Unmarshal(text, &list)))
	states := map[string]state{}
	for _, item := range list.Items {
		states[item.Metadata.Name] = item.Status
	}
	return states
}

func (c *cluster) state(name string) state { return c.states("default", "sandboxes")[name] }

// awaitSaid waits until a sandbox's status has a phrase.
func (c *cluster) awaitSaid(namespace, name, phrase string) {
	c.Helper()
	c.eventually(name+" says "+phrase, func() bool { return strings.Contains(fmt.Sprint(c.states(namespace, "sandboxes")[name]), phrase) })
}

func (c *cluster) exec(name string, command ...string) string {
	c.Helper()
	return c.kubectl(append([]string{"ramify", "exec", name, "--"}, command...)...)
}

// vms returns the node of each VM that a daemon has, and fails if two have the same Sandbox.
func (c *cluster) vms() map[string]string {
	c.Helper()
	where := map[string]string{}
	for _, n := range c.nodes {
		for _, vm := range harness.MustJSON[[]api.Sandbox](n.CLI, "ls") {
			name := vm.Labels["kubernetes.name"]
			if where[name] != "" {
				c.Fatalf("%s is on both %s and %s", name, where[name], n.name)
			}
			where[name] = n.name
		}
	}
	return where
}

// deleteAll waits until nothing is left that a resource has held.
func (c *cluster) deleteAll() {
	c.Helper()
	c.kubectl("delete", "ramify", "--all", "--all-namespaces", "--wait=false")
	c.eventually("all is freed", func() bool {
		return len(c.vms()) == 0 && c.kubectl("get", "pods,poddisruptionbudgets", "--all-namespaces", "--output=name") == "" &&
			!slices.ContainsFunc(slices.Collect(maps.Values(c.nodes)), func(n *node) bool { return len(harness.MustJSON[[]api.Snapshot](n.CLI, "snapshot", "ls")) > 0 })
	})
}

// BenchmarkCluster prints what `ramify-kube bench` finds.
func BenchmarkCluster(b *testing.B) {
	c := newCluster(b)
	for _, name := range []string{"a", "b", "c"} {
		c.addNode(name, harness.Workload, 64)
	}
	cmd := c.command("", "ramify-kube", "bench")
	long := exec.CommandContext(b.Context(), cmd.Path, cmd.Args[1:]...)
	long.Env, long.Stdout, long.Stderr = cmd.Env, os.Stdout, os.Stderr
	fmt.Println()
	check(b, long.Run())
}
