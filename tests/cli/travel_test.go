package cli

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/tests/registrytest"
	"github.com/ramify-vmm/ramify/vmm/api"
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
	// Beside the chunks go the description and the manifest.
	if sent := uploads(); sent != 2+pushed.MovedLayers || pushed.MovedLayers > pushed.Layers-3 || pushed.MovedBytes > 3<<19 {
		t.Errorf("the child took %d uploads: %+v", sent, pushed)
	}
	there.Fails("is a snapshot", "image", "pull", registry.Host+"/w:parent")
	here.With(registry.Env(t, "")...).For(t).Fails("without a login", "snapshot", "push", "child", registry.Host+"/w:child")
	there.Must("snapshot", "pull", registry.Host+"/w:parent")
	arrived("parent")
	equal(t, "the chunks pulled for the child", harness.MustJSON[travel.Transfer](there, "snapshot", "pull", pushed.Reference).MovedLayers, pushed.MovedLayers)
	arrived("child")
	there.Fails("exists", "snapshot", "pull", pushed.Reference)

	file := filepath.Join(here.Root, "exported")
	here.Must("snapshot", "export", "grandchild", file)
	whole, err := os.ReadFile(file)
	succeed(t, err)
	altered := bytes.Clone(whole)
	altered[len(altered)/2] ^= 1
	for want, data := range map[string][]byte{"cut short": whole[:len(whole)-9], "damaged": altered, "no snapshot": []byte("hello")} {
		contains(t, "the error", there.Feed(bytes.NewReader(data), "snapshot", "import", "-").Stderr, want)
	}
	there.Fails("--max-size", "snapshot", "import", file, "--max-size", "1M")
	there.Fails("no snapshot", "snapshot", "info", "grandchild")
	there.Must("snapshot", "import", file)
	arrived("grandchild")
	equal(t, "the verdict", there.Must("snapshot", "verify"), "no damage found")
}

// exported returns a snapshot's export, decompressed.
func exported(r harness.CLI, tag string, flags ...string) []byte {
	r.T.Helper()
	file := filepath.Join(r.T.TempDir(), "exported")
	r.Must(append([]string{"snapshot", "export", tag, file}, flags...)...)
	compressed, err := os.ReadFile(file)
	succeed(r.T, err)
	data, err := zstd.DecodeTo(nil, compressed)
	succeed(r.T, err)
	return data
}

func TestRestrictionsTravelAndValuesOnlyOnRequest(t *testing.T) {
	t.Parallel()
	registry := registrytest.Start(t)
	r := harness.New(t, harness.Workload, registry.Env(t, registrytest.Password)...)
	r.Must("boot", "--workload", "idle", "--mem", "64M", "--name", "w", "-e", "TOKEN=hunter2", "-e", "MODE=",
		"--net", "none", "--allow", "allowed.test", "--deny", "denied.test", "-p", "80")
	r.Must("snapshot", "create", "w", "closed")
	file, reference := exported(r, "closed"), registry.Host+"/w:closed"
	if bytes.Contains(file, []byte("hunter2")) || bytes.Contains(file, []byte("allowed.test")) {
		t.Error("the export holds a value or an allow rule")
	}
	contains(t, "what the push says", r.Try("snapshot", "push", "closed", reference).Stderr, "left out: TOKEN, MODE", "--with-env")
	contains(t, "what the pull says", r.Try("snapshot", "pull", reference, "pulled").Stderr, "left out: TOKEN, MODE", "resume -e")
	contains(t, "what the import says", r.Feed(bytes.NewReader(file), "snapshot", "import", "-", "imported").Stderr, "left out: TOKEN, MODE")
	for _, tag := range []string{"pulled", "imported"} {
		vm := harness.MustJSON[[]api.Sandbox](r, "resume", tag)[0]
		equal(t, "the network of "+tag, fmt.Sprint(vm.Egress, vm.Ports), "{none [] [denied.test]} []")
		equal(t, "a value in "+tag, bytes.Contains(exported(r, tag, "--with-env"), []byte("TOKEN")), false)
	}

	r.Must("snapshot", "push", "closed", reference, "--with-env")
	equal(t, "the names left out", len(harness.MustJSON[travel.Transfer](r, "snapshot", "pull", reference, "whole").OmittedEnv), 0)
	equal(t, "the value's presence", bytes.Contains(exported(r, "whole", "--with-env"), []byte("TOKEN=hunter2")), true)
}

// Each sample is one snapshot, of "boot --workload touch:8K --mem 64M -l k=v -e KEY=value",
// as the first release with that version of the format wrote it. Its CPU may be no other host's.
func TestEachVersionOfTheFormatStillArrives(t *testing.T) {
	t.Parallel()
	registry := registrytest.Start(t)
	r := harness.New(t, harness.Workload, registry.Env(t, registrytest.Password)...)
	var files [][]byte
	for version := 1; version <= api.ParcelVersion; version++ {
		text, err := os.ReadFile(fmt.Sprintf("testdata/export-%d.base64", version))
		succeed(t, err)
		file, err := base64.StdEncoding.DecodeString(string(text))
		succeed(t, err)
		files = append(files, file)
	}
	want, err := zstd.DecodeTo(nil, files[len(files)-1])
	succeed(t, err)
	for i, file := range files {
		reference := pushAsItIs(t, registry, file)
		for _, arrive := range [][]string{{"import", "-"}, {"pull", reference}} {
			if result := r.Feed(bytes.NewReader(file), "snapshot", arrive[0], arrive[1], "s2"); result.Code != 0 {
				t.Fatalf("version %d: %s", i+1, result)
			}
			equal(t, fmt.Sprintf("the sameness of version %d after %s", i+1, arrive[0]), bytes.Equal(exported(r, "s2", "--with-env"), want), true)
			r.Must("snapshot", "rm", "s2")
			r.Must("shutdown") // the next daemon starts with an empty store
		}
	}
}

// pushAsItIs puts the parts of an exported file in a registry, as docs/reference/formats.md describes.
func pushAsItIs(t *testing.T, registry *registrytest.Registry, file []byte) string {
	t.Helper()
	data, err := zstd.DecodeTo(nil, file)
	succeed(t, err)
	ref, err := name.ParseReference(registry.Host + "/sample:1")
	succeed(t, err)
	upload := func(blob []byte, kind types.MediaType) v1.Descriptor {
		layer := static.NewLayer(blob, kind)
		succeed(t, remote.WriteLayer(ref.Context(), layer, registrytest.Access()))
		described, err := partial.Descriptor(layer)
		succeed(t, err)
		return *described
	}
	stream := bytes.NewBuffer(data[len("RAMIFYS\n"):])
	description := stream.Next(int(binary.LittleEndian.Uint32(stream.Next(4))))
	stream.Next(sha256.Size)
	var p api.Parcel
	succeed(t, json.Unmarshal(description, &p))
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: upload(description, "application/vnd.ramify.snapshot.v1+json")}
	for _, part := range p.Parts {
		stream.Next(sha256.Size)
		manifest.Layers = append(manifest.Layers, upload(zstd.EncodeTo(nil, stream.Next(int(part.Bytes))), "application/vnd.ramify.snapshot.part.v1+zstd"))
	}
	raw, err := json.Marshal(manifest)
	succeed(t, err)
	succeed(t, remote.Put(ref, &remote.Descriptor{Descriptor: v1.Descriptor{MediaType: manifest.MediaType}, Manifest: raw}, registrytest.Access()))
	return ref.String()
}

func TestWarmedTemplateResumesInAnEmptyHome(t *testing.T) {
	t.Parallel()
	registry := registrytest.Start(t)
	login := registry.Env(t, registrytest.Password)
	here, there := shared.With(login...).For(t), harness.New(t, harness.Linux, login...)
	vm, tag := boot(here, "--cpu", "x86-64-v2", "-e", "KEPT=yes").ID, tagFor(here, "warm")
	here.Fails(`exited with 3; the service printed "broken"`, "snapshot", "create", vm, tag, "--run", "echo broken; exit 3", "--ready", "false")
	here.Fails("not ready within", "snapshot", "create", vm, tag, "--run", "sleep 999", "--timeout", "1s")
	// The markers are made in a pipe, so that few pages of memory have them but those of the files.
	here.Sh(vm, "fill() { yes $1 | head -n 5000 | tr b-z a-y >$2; }; fill tisfeefe-mjof /a; fill tisfeefe-mjof /dev/shm/a; fill lfqu-mjof /b; sync")
	here.Must("snapshot", "create", vm, tagFor(here, "before"))
	here.Sh(vm, "shred -n 0 -z -u /a /dev/shm/a; sync")
	here.Must("snapshot", "create", vm, tag,
		"--run", "sleep 1; echo warm >/index.html; exec httpd -f -h /", "--ready", "wget -q -O /dev/null http://localhost/")
	here.Must("snapshot", "push", tag, registry.Host+"/web:1", "--with-env")
	file := exported(here, tag)
	if kept, shredded := bytes.Count(file, []byte("kept-line")), bytes.Count(file, []byte("shredded-line")); kept < 5000 || shredded > 2500 {
		t.Errorf("the export has %d lines that were kept, and %d that were shredded", kept, shredded)
	}

	there.Must("snapshot", "pull", registry.Host+"/web:1", "web")
	resumed := there.Must("resume", "web")
	contains(t, "the guest", there.Sh(resumed, dropCaches+"echo $KEPT $(wget -q -O - http://localhost/); grep 'model name' /proc/cpuinfo"), "yes warm", "x86-64-v2")
	// This home has prepared no kernel, so the modules can only have come with the snapshot.
	there.Sh(resumed, "ip link add br0 type bridge")
}
