//go:build outside

package kube

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
)

const (
	small  = "machine: {memory: 64Mi, baseline: host}"
	writer = "from: {workload: 'random:128K', " + small + "}"
	quiet  = "from: {workload: 'touch:1M', " + small + "}"
)

// The subtests share a control plane, which takes long to start. Each leaves no resource behind.
func TestKubernetes(t *testing.T) {
	c := newCluster(t)
	for _, name := range []string{"a", "b", "c"} {
		c.addNode(name, harness.Workload, 6)
	}
	for _, test := range []struct {
		name string
		run  func(*cluster)
	}{
		{"the chart", chartIsSound}, {"the guide", guidesResourcesAreValid}, {"bad resources", badResourcesAreRefused},
		{"branches and a drain", branchesSurviveADrain}, {"access", rbacDecidesAccess},
		{"upgrades and losses", nothingIsLostOrStartedTwice}, {"kills", eachStepCanBeKilled}, {"Linux", func(sub *cluster) { linuxDoesTheSame(c, sub) }},
	} {
		if !t.Run(test.name, func(t *testing.T) { test.run(c.in(t)); c.in(t).deleteAll() }) {
			t.FailNow()
		}
	}
	// Nothing but time can show that nothing happens.
	c.apply(sandbox("idle", quiet))
	c.awaitReady("sandbox/idle")
	time.Sleep(time.Second)
	before := len(c.writes())
	c.controller.restart()
	c.nodes[c.state("idle").Node].controller.restart()
	time.Sleep(3 * time.Second)
	if writes := c.writes(); len(writes) != before {
		t.Errorf("an idle cluster has written %s", writes[before-1:])
	}
}

func chartIsSound(c *cluster) {
	all := c.must("", "helm", "template", "ramify", chart, "--namespace=ramify", "--include-crds", "--set=image=x,registrySecret=login,snapshots.repository=r.test/s,env.A=1")
	c.must(all, "kubectl", "apply", "--dry-run=server", "--filename=-")
	// The controllers' own work shows that they have enough rights, and these that they have no more.
	for _, attempt := range []struct{ as, request, body, says string }{
		{"a", "PATCH /api/v1/nodes/b", `{"metadata":{"labels":{"` + prefix + `x":"y"}}}`, "only its own node"},
		{"a", "PATCH /api/v1/nodes/a", `{"metadata":{"labels":{"x":"y"}}}`, "only ramify's labels"},
		{"a", "PATCH /api/v1/nodes/a", `{"spec":{"unschedulable":true}}`, "only ramify's labels"},
		{"a", "GET /api/v1/secrets", "", "forbidden"},
		{"cluster", "GET /api/v1/secrets", "", "forbidden"},
		{"cluster", "PATCH /api/v1/nodes/a", "{}", "forbidden"},
	} {
		as := *c.controlPlane
		as.token = c.tokens[attempt.as]
		if _, err := as.request(attempt.request, attempt.body); err == nil || !strings.Contains(err.Error(), attempt.says) {
			c.Errorf("%+v has ended with %v", attempt, err)
		}
	}
	c.fails("only on placeholders", "", "run", "any", "--image=x", "--kubeconfig="+filepath.Join(c.dir, "cluster.kubeconfig"))
}

func guidesResourcesAreValid(c *cluster) {
	guide, err := os.ReadFile("../../docs/guides/kubernetes.md")
	check(c, err)
	var objects []string
	for _, block := range strings.Split(string(guide), "```yaml\n")[1:] {
		if block, _, _ = strings.Cut(block, "```"); strings.HasPrefix(block, "rules:") {
			block = "apiVersion: rbac.authorization.k8s.io/v1\nkind: Role\nmetadata: {name: shown}\n" + block
		}
		objects = append(objects, block)
	}
	c.must(strings.Join(objects, "---\n"), "kubectl", "create", "--dry-run=server", "--filename=-")
}

func badResourcesAreRefused(c *cluster) {
	for phrase, spec := range map[string]string{
		"exactly one":       "from: {image: busybox, sandbox: other}",
		"fixes the machine": "from: {sandbox: other, machine: {cpus: 2}}",
		"from 64Mi to 64Gi": "from: {image: busybox, machine: {memory: 512m}}",
		"should match":      "from: {sandbox: kube-system/other}",
		"branch of itself":  "from: {sandbox: bad}",
		"allow[0]":          "from: {image: busybox, allow: ['169.254.169.254']}",
		"cannot reach its":  "from: {image: busybox, allow: ['host.ramify.internal:8889']}",
		"unknown field":     "from: {image: busybox}, suspend: true",
		"Unsupported value": "from: {image: busybox, machine: {baseline: pentium}}",
		"at least 10m":      "from: {image: busybox}, requests: {cpu: -1}",
	} {
		c.fails(phrase, sandbox("bad", spec), "create", "--filename=-")
	}
	c.kubectl("create", "namespace", "other")
	c.kubectl("create", "quota", "none", "--namespace=other", "--hard=requests.cpu=500m")
	c.kubectl("wait", "quota/none", "--namespace=other", "--for=jsonpath={.status.hard}")
	c.apply(sandbox("parent", quiet), sandbox("wrong", "from: {workload: nonsense, "+small+"}"), sandbox("huge", quiet+", requests: {cpu: 7}"),
		sandbox("linux", "from: {image: busybox}, nodeSelector: {absent: 'true'}"), sandbox("early", "from: {snapshot: absent}"), object("Snapshot", "s", "sandbox: parent"))
	c.awaitReady("snapshot/s")
	c.must(strings.Join([]string{"", sandbox("thief", "from: {sandbox: parent}"), sandbox("over", quiet), sandbox("puller", "from: {snapshot: s}, requests: {cpu: 100m}"),
		object("Snapshot", "s", "reference: '"+c.states("default", "snapshots")["s"].Reference+"', machine: {memory: 64Mi, baseline: host, workload: true}")}, "\n---\n"),
		"kubectl", "apply", "--namespace=other", "--filename=-")
	for name, phrase := range map[string]string{"wrong": "Failed", "huge": "Insufficient cpu", "linux": "affinity/selector", "early": "no Snapshot absent"} {
		c.awaitSaid("default", name, phrase)
	}
	for name, phrase := range map[string]string{"thief": "no Sandbox parent in the namespace other", "over": "exceeded quota", "puller": "another namespace"} {
		c.awaitSaid("other", name, phrase)
	}
	c.fails("from cannot change", "", "patch", "sandbox/parent", "--type=merge", `--patch={"spec":{"from":{"workload":"idle"}}}`)
	c.fails("is Pending", "", "ramify", "exec", "huge", "--", "sum")
	if events := c.kubectl("events", "--for=sandbox/huge"); !strings.Contains(events, "Unschedulable") {
		c.Errorf("the events are\n%s", events)
	}
}

// drain returns once every sandbox runs elsewhere, in the VM that it had.
func (c *cluster) drain(name string) {
	c.Helper()
	before := c.states("default", "sandboxes")
	c.kubectl("drain", name, "--timeout="+(*waitLimit-time.Second).String())
	where := c.vms()
	for sandbox, was := range before {
		if now := c.state(sandbox); now.Node == name || now.Node != where[sandbox] || now.VM != was.VM {
			c.Errorf("%s was %+v and is %+v, with its VM on %q", sandbox, was, now, where[sandbox])
		}
	}
	c.kubectl("uncordon", name)
}

func branchesSurviveADrain(c *cluster) {
	names, objects := []string{"parent"}, []string{sandbox("parent", writer), object("Snapshot", "s", "sandbox: parent")}
	for i := range 10 {
		names = append(names, fmt.Sprint("child-", i))
		objects = append(objects, sandbox(names[i+1], "from: {sandbox: parent}"))
	}
	c.apply(objects...)
	c.awaitReady("ramify", "--all")
	home, counts := c.state("parent").Node, map[string]int{}
	for _, node := range c.vms() {
		counts[node]++
	}
	if len(counts) != 3 || counts[home] != 6 {
		c.Errorf("the parent is on %s, and the nodes have %v", home, counts)
	}
	c.drain(home)
	// That node has the snapshot, so this one must pull it.
	c.apply(sandbox("resumed", "from: {snapshot: s}, affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: NotIn, values: ["+home+"]}]}]}}}"))
	c.awaitReady("sandboxes", "--all")
	for _, name := range append(names, "resumed") {
		c.exec(name, "verify", "all")
	}
	if table := strings.Fields(c.kubectl("get", "sb", "child-1")); !slices.Equal(table[7:13], []string{"child-1", "Running", "Running", c.state("child-1").Node, "64Mi", "parent"}) {
		c.Errorf("kubectl shows %q", table)
	}
}

func rbacDecidesAccess(c *cluster) {
	c.apply(sandbox("mine", quiet), sandbox("theirs", quiet))
	c.awaitReady("sandboxes", "--all")
	c.fails("forbidden", "", "ramify", "exec", "--as=ada", "mine", "--", "sum")
	c.apply(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: one}, rules: [
		{apiGroups: [ramify-vmm.github.io], resources: [grants, sandboxes], verbs: [create, get, list, watch]},
		{apiGroups: [ramify-vmm.github.io], resources: [sandboxes/exec], resourceNames: [mine], verbs: [create]}]}`)
	c.kubectl("create", "rolebinding", "one", "--role=one", "--user=ada")
	c.kubectl("create", "rolebinding", "editor", "--clusterrole=edit", "--user=grace")
	c.kubectl("ramify", "exec", "mine", "--as=ada", "-n", "default", "--", "verify")
	c.fails("sandboxes/exec for theirs", "", "ramify", "exec", "--as=ada", "theirs", "--", "sum")
	c.fails("sandboxes/exec for theirs", sandbox("copy", "from: {sandbox: theirs}"), "create", "--as=ada", "--filename=-")
	c.kubectl("ramify", "logs", "--as=grace", "theirs")
	c.fails("no Sandbox absent", "", "ramify", "logs", "absent")
}

func nothingIsLostOrStartedTwice(c *cluster) {
	c.apply(sandbox("w", quiet))
	c.awaitReady("sandbox/w")
	c.exec("w", "touch", "1")
	first, sum := c.state("w"), c.exec("w", "sum")
	wantSame := func(after string) {
		c.Helper()
		c.awaitReady("sandbox/w")
		if now := c.exec("w", "sum"); now != sum || c.state("w").VM != first.VM || len(c.vms()) != 1 {
			c.Fatalf("after %s the memory is %s and not %s, in %+v", after, now, sum, c.state("w"))
		}
	}
	// A rolling upgrade ends the daemon with SIGTERM, and then whatever else is in its container.
	n := c.nodes[first.Node]
	check(c, errors.Join(n.serving.Process.Signal(syscall.SIGTERM), n.serving.Wait(), n.Kill()))
	c.awaitSaid("default", "w", "DaemonUnavailable")
	c.kubectl("wait", "node/"+n.name, `--for=jsonpath={.metadata.annotations.ramify-vmm\.github\.io/problem}`)
	if labels := c.kubectl("get", "node", n.name, "--output=jsonpath={.metadata.labels}"); strings.Contains(labels, prefix) {
		c.Errorf("a node with no daemon has the labels %s", labels)
	}
	n.daemon.restart()
	n.controller.restart()
	wantSame("an upgrade")

	setReady := func(status string) {
		_, err := c.request("PATCH /api/v1/nodes/"+n.name+"/status", `{"status":{"conditions":[{"type":"Ready","status":"`+status+`"}]}}`)
		check(c, err)
	}
	setReady("Unknown")
	c.awaitSaid("default", "w", "NodeLost")
	c.kubectl("delete", "pods", "--all")
	grants := strings.Count(n.Log(), "/access ")
	if c.fails("is Lost", "", "ramify", "exec", "w", "--", "sum"); strings.Count(n.Log(), "/access ") != grants {
		c.Error("the node has taken a grant that the cluster refuses")
	}
	setReady("True")
	wantSame("the loss of its node")

	c.kubectl("patch", "sandbox/w", "--type=merge", `--patch={"spec":{"suspended":true}}`)
	c.awaitSaid("default", "w", "it is stored")
	// No budget protects a Pod that its kubelet has not started.
	c.slowKubelet.Store(true)
	c.kubectl("delete", "pods", "--all")
	c.eventually("it has one placeholder again", func() bool {
		return c.kubectl("get", "pods", "--output=jsonpath={.items[*].spec.nodeName}") == c.state("w").Node
	})
	c.drain(c.state("w").Node)
	c.slowKubelet.Store(false)
	c.awaitSaid("default", "w", "it is stored")
	c.kubectl("patch", "sandbox/w", "--type=merge", `--patch={"spec":{"suspended":false}}`)
	wantSame("a suspension")

	c.nodes[c.state("w").Node].Must("rm", first.VM)
	c.awaitSaid("default", "w", "VMMissing")
	if c.kubectl("delete", "pods", "--all"); len(c.vms()) > 0 {
		c.Error("a lost sandbox has been started again")
	}
}

func linuxDoesTheSame(whole, c *cluster) {
	for _, name := range []string{"linux-1", "linux-2"} {
		whole.addNode(name, harness.Linux, 2)
		c.kubectl("label", "node", name, "pool=linux")
	}
	const pool = ", nodeSelector: {pool: linux}, requests: {cpu: 900m}"
	c.apply(sandbox("vm", "from: {image: busybox, machine: {memory: 128Mi}, env: {GREETING: hello}, allow: []}"+pool))
	c.awaitReady("sandbox/vm")
	c.kubectl("ramify", "cp", c.write("in", "a file"), "vm:/in")
	c.kubectl("ramify", "exec", "-d", "vm", "--", "sh", "-c", `i=0; until [ -e /stop ]; do i=$((i+1)); echo $i >>/log; sync; sleep 0.2; done`)
	c.apply(object("Snapshot", "s", "sandbox: vm"))
	c.awaitReady("snapshot/s")
	c.drain(c.state("vm").Node)
	c.apply(sandbox("child", "from: {sandbox: vm}"+pool))
	c.awaitReady("sandbox/child")
	c.apply(sandbox("resumed", "from: {snapshot: s}"+pool))
	c.awaitReady("sandbox/resumed")
	for _, name := range []string{"vm", "child", "resumed"} {
		if got := c.exec(name, "sh", "-c", `touch /stop; awk '$1 != NR { print "a gap" }' /log; echo $GREETING $(cat /in)`); got != "hello a file" {
			c.Errorf("%s has printed %q", name, got)
		}
	}
	c.kubectl("ramify", "cp", "child:/in", filepath.Join(c.dir, "out"))
	if text, _ := os.ReadFile(filepath.Join(c.dir, "out")); string(text) != "a file" {
		c.Errorf("the copy has %q", text)
	}
	n := c.nodes[c.state("vm").Node]
	if vm := harness.MustJSON[[]api.Sandbox](n.CLI, "ls")[0]; vm.Egress.Net != api.NetNone || n.Host == api.HostEmulated && (*vm.CPULimit != 0.9 || *vm.MemoryLimitMiB != 208) {
		c.Errorf("the VM is %+v", vm)
	}
	c.kubectl("ramify", "exec", "-d", "child", "--", "sh", "-c", "sleep 1; poweroff")
	c.awaitSaid("default", "child", "GuestEnded")
}

// eachStepCanBeKilled kills at each change of a sandbox that is branched onto another node and then drained from there.
func eachStepCanBeKilled(c *cluster) {
	c.apply(sandbox("parent", quiet))
	c.awaitReady("sandbox/parent")
	home, sum := c.state("parent").Node, c.exec("parent", "sum")
	away := slices.DeleteFunc(slices.Sorted(maps.Keys(c.nodes)), func(name string) bool { return name == home })
	c.kubectl("cordon", home)
	for name, kill := range map[string]func(){
		"controllers": func() {
			for _, p := range []*process{&c.nodes[away[0]].controller, &c.nodes[away[1]].controller, c.controller} {
				p.restart()
			}
		},
		"daemons": func() {
			for _, n := range c.nodes {
				n.daemon.restart()
			}
		},
	} {
		changes, err := c.open("GET /apis/"+prefix+"v1alpha1/namespaces/default/sandboxes?watch=true&resourceVersion=0&fieldSelector=metadata.name="+name, "")
		check(c, err)
		c.apply(sandbox(name, "from: {sandbox: parent}"))
		var first state
		seen, lines := map[string]bool{}, json.NewDecoder(changes)
		stuck := time.AfterFunc(*waitLimit, func() { _ = changes.Close() })
		for moved := false; !moved; {
			var change struct{ Object struct{ Status state } }
			if err := lines.Decode(&change); err != nil {
				c.Fatalf("%s is stuck at %+v: %v", name, c.state(name), err)
			}
			now := change.Object.Status
			if step := fmt.Sprint(now.Phase, now.Node, now.VM); !seen[step] {
				seen[step] = true
				kill()
			}
			if now.Phase == "Running" && first.Node == "" {
				first = now
				c.kubectl("cordon", first.Node)
			}
			moved = now.Phase == "Running" && now.Node != first.Node
		}
		stuck.Stop()
		check(c, changes.Close())
		c.kubectl("uncordon", first.Node)
		c.eventually(name+" has settled", func() bool {
			return c.try("", "kubectl", "ramify", "exec", name, "--", "sum").Stdout == sum+"\n" && strings.Count(c.kubectl("get", "pods", "--output=name"), name) == 1
		})
		if now := c.state(name); len(seen) < 5 || now.VM != first.VM || c.vms()[name] != now.Node {
			c.Errorf("after the steps %v it is %+v, and was %+v", seen, now, first)
		}
	}
	c.kubectl("uncordon", home)
}
