package cli

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/tests/registrytest"
	"github.com/ramify-vmm/ramify/vmm/api"
)

// pushImage takes each layer as names and contents in turn, and returns the last one's digest.
func pushImage(t *testing.T, reference, architecture string, settings v1.Config, layers ...[]string) (last v1.Hash) {
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: architecture, Config: settings})
	succeed(t, err)
	for _, files := range layers {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		for file := range slices.Chunk(files, 2) {
			succeed(t, w.WriteHeader(&tar.Header{Name: file[0], Size: int64(len(file[1])), Mode: 0o755, PAXRecords: map[string]string{"SCHILY.xattr.user.from": reference + file[0] + reference}}))
			_, err := io.WriteString(w, file[1])
			succeed(t, err)
		}
		succeed(t, w.Close())
		layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil })
		succeed(t, err)
		image, err = mutate.AppendLayers(image, layer)
		succeed(t, err)
		last, err = layer.Digest()
		succeed(t, err)
	}
	ref, err := name.ParseReference(reference)
	succeed(t, err)
	succeed(t, remote.Write(ref, image, registrytest.Access()))
	return last
}

func TestContainerImageBootsByItsReference(t *testing.T) {
	t.Parallel()
	registry := registrytest.Start(t)
	r := shared.With(registry.Env(t, registrytest.Password)...).For(t)
	busybox := r.Try("run", "--mem", smallMemory, "--", "cat", "/bin/busybox").Stdout
	app := registry.Host + "/team/app:1"
	t.Cleanup(func() { r.Try("image", "rm", app) })
	pushImage(t, app, "amd64", v1.Config{Env: []string{"GREETING=hello", "PATH=/opt"}, WorkingDir: "/srv", User: "ada", Entrypoint: []string{"enter"}, Cmd: []string{"world"},
		Volumes: map[string]struct{}{"/data": {}}},
		[]string{"opt/sh", busybox, "opt/enter", "old", "gone", "", "run/db/seed", "in run", "etc/passwd", "ada:x:1000:100::/home/ada:/opt/sh\n"},
		[]string{".wh.gone", "", "opt/enter", "#!/opt/sh\ntest -e /gone || echo $$ $GREETING $* $(id -u) $HOME $PWD >/dev/stdout\n"})

	vm := boot(r, app, "-e", "GREETING=hi")
	equal(t, "the image", vm.Image, app)
	equal(t, "the entry point's output", r.Must("job", "logs", "-f", vm.ID, "1"), "1 hi world 1000 /home/ada /srv")
	equal(t, "another user", r.Must("exec", "-u", "0", vm.ID, "--", "sh", "-c", "echo $(id -u) $PWD"), "0 /srv")
	equal(t, "what Docker provides", r.Sh(vm.ID, "cd /data; echo $USER $PWD $(cat /run/db/seed)"), "ada /data in run")
	dir := t.TempDir()
	runScript(r, dir, "touch f; ramify cp f "+vm.ID+":/a/f; ramify cp - "+vm.ID+":/b/f <f; ramify cp --sync . "+vm.ID+":/c; ramify cp --chown 0 f "+vm.ID+":/f")
	runScript(r, dir, "for d in data tmp; do ramify cp --sync . "+vm.ID+":/$d; done")
	equal(t, "the owners of copies", r.Sh(vm.ID, "echo $(stat -c %u:%g /a /a/f /b /b/f /c /c/f /data /f /tmp)"), strings.Repeat("1000:100 ", 7)+"0:0 0:0")
	r.Fails(`no user "bob"`, "cp", "--chown", "bob", dir, vm.ID+":/")
	r.Fails(`no user "bob"`, "exec", "-u", "bob", vm.ID, "--", "sh")

	registry.Requests()
	equal(t, "a run", r.Must("run", "--mem", smallMemory, app), "1 hello world 1000 /home/ada /srv")
	equal(t, "a run with arguments", r.Must("run", "--mem", smallMemory, app, "--", "you"), "1 hello you 1000 /home/ada /srv")
	equal(t, "a run past the entry point", r.Must("run", "--mem", smallMemory, "--no-entrypoint", app, "--", "sh", "-c", "echo $GREETING"), "hello")
	equal(t, "requests for an image that is there", len(registry.Requests()), 0)
}

func TestPullingImages(t *testing.T) {
	t.Parallel()
	registry := registrytest.Start(t)
	home := harness.New(t, harness.Workload)
	r := home.With(registry.Env(t, registrytest.Password)...).For(t)
	app := registry.Host + "/app"
	pushImage(t, app, "amd64", v1.Config{}, []string{"a", "first"})
	first := harness.MustJSON[api.Image](r, "image", "pull", app)
	equal(t, "the name", first.Name, app+":latest")
	registry.Requests()
	r.Must("image", "pull", app)
	equal(t, "requests for an image that has not moved", fmt.Sprint(registry.Requests()), "[GET /v2/app/manifests/latest]")

	layer := pushImage(t, app, "amd64", v1.Config{}, []string{"a", "first"}, []string{"b", "second"})
	for want, corrupt := range map[string]func(http.ResponseWriter, []byte){"cut short": registrytest.Cut, "does not match": registrytest.Flip} {
		registry.Corrupt(layer.Hex, corrupt)
		r.Fails(want, "image", "pull", app)
	}
	registry.Corrupt("", nil)
	pushImage(t, app+":arm", "arm64", v1.Config{}, []string{"a", ""})
	r.Fails(`is for "linux/arm64"`, "image", "pull", app+":arm")
	r.Fails("does not have", "image", "pull", app+":none")
	r.Fails("is no snapshot", "snapshot", "pull", app)
	home.With(registry.Env(t, "wrong")...).For(t).Fails("refused your login", "image", "pull", app)
	equal(t, "the store after those", fmt.Sprint(harness.MustJSON[[]api.Image](r, "image", "ls")), fmt.Sprint([]api.Image{first}))

	if second := harness.MustJSON[api.Image](r, "image", "pull", app); second.Digest == first.Digest {
		t.Error("the reference has moved, and the image has not")
	}
	r.Must("image", "rm", app)
	equal(t, "the images that are left", r.Must("image", "ls", "--json"), "[]")
}
