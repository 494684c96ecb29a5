package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/tests/registrytest"
	"github.com/ramify-vmm/ramify/vmm/travel"
)

func TestSnapshotsTravel(t *testing.T) {
	t.Parallel()
	registry := registrytest.Start(t)
	login := registry.Env(t, registrytest.Password)
	here, there := harness.New(t, harness.Workload, login...), harness.New(t, harness.Workload, login...)
	here.Must("boot", "--workload", "touch:4M", "--mem", "64M", "--name", "w")
	sums := map[string]string{}
	for _, tag := range []string{"parent", "child", "grandchild"} {
		here.Must("exec", "w", "--", "touch", "64K", "5M")
		here.Must("snapshot", "create", "w", tag)
		sums[tag] = here.Must("exec", "w", "--", "sum")
	}
	arrived := func(tag string) {
		t.Helper()
		vm := there.Must("resume", tag)
		there.Must("exec", vm, "--", "verify")
		equal(t, "the sum of "+tag, there.Must("exec", vm, "--", "sum"), sums[tag])
	}
	uploads := func() int { return strings.Count(strings.Join(registry.Requests(), "\n"), "PUT /v2/w/blobs/") }

	here.Must("snapshot", "push", "parent", registry.Host+"/w:parent")
	uploads()
	pushed := harness.MustJSON[travel.Transfer](here, "snapshot", "push", "child", registry.Host+"/w:child")
	// Beside the layer go the description and the manifest.
	if sent := uploads(); sent != 3 || pushed.Layers != 2 || pushed.MovedLayers != 1 || pushed.MovedBytes > 1<<20 {
		t.Errorf("the child took %d uploads: %+v", sent, pushed)
	}
	mustRefuse(there, "is a snapshot", "image", "pull", registry.Host+"/w:parent")
	mustRefuse(here.With(registry.Env(t, "")...).For(t), "without a login", "snapshot", "push", "child", registry.Host+"/w:child")
	there.Must("snapshot", "pull", registry.Host+"/w:parent")
	arrived("parent")
	equal(t, "the layers pulled for the child", harness.MustJSON[travel.Transfer](there, "snapshot", "pull", pushed.Reference).MovedLayers, 1)
	arrived("child")
	mustRefuse(there, "exists", "snapshot", "pull", pushed.Reference)

	file := filepath.Join(here.Root, "exported")
	here.Must("snapshot", "export", "grandchild", file)
	whole, err := os.ReadFile(file)
	succeed(t, err)
	altered := bytes.Clone(whole)
	altered[len(altered)/2] ^= 1
	for want, data := range map[string][]byte{"cut short": whole[:len(whole)-9], "damaged": altered, "no snapshot": []byte("hello")} {
		contains(t, "the refusal", there.Feed(bytes.NewReader(data), "snapshot", "import", "-").Stderr, want)
	}
	mustRefuse(there, "--max-size", "snapshot", "import", file, "--max-size", "1M")
	mustRefuse(there, "no snapshot", "snapshot", "info", "grandchild")
	there.Must("snapshot", "import", file)
	arrived("grandchild")
	equal(t, "the verdict", there.Must("snapshot", "verify"), "no damage found")
}

func TestWarmedTemplateResumesInAnEmptyHome(t *testing.T) {
	t.Parallel()
	registry := registrytest.Start(t)
	login := registry.Env(t, registrytest.Password)
	here, there := shared.With(login...).For(t), harness.New(t, harness.Linux, login...)
	vm, tag := boot(here, "--cpu", "x86-64-v2", "-e", "KEPT=yes").ID, tagFor(here, "warm")
	mustRefuse(here, `exited with 3; the service printed "broken"`, "snapshot", "create", vm, tag, "--run", "echo broken; exit 3", "--ready", "false")
	mustRefuse(here, "not ready within", "snapshot", "create", vm, tag, "--run", "sleep 999", "--timeout", "1s")
	here.Must("snapshot", "create", vm, tag,
		"--run", "sleep 1; echo warm >/index.html; exec httpd -f -h /", "--ready", "wget -q -O /dev/null http://localhost/")
	here.Must("snapshot", "push", tag, registry.Host+"/web:1")

	there.Must("snapshot", "pull", registry.Host+"/web:1", "web")
	resumed := there.Must("resume", "web")
	contains(t, "the guest", there.Sh(resumed, dropCaches+"echo $KEPT $(wget -q -O - http://localhost/); grep 'model name' /proc/cpuinfo"), "yes warm", "x86-64-v2")
}
