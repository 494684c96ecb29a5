package travel

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/zstd"

	"github.com/ramify-vmm/ramify/guest/oci"
	"github.com/ramify-vmm/ramify/tests/capped"
)

// In a document, <NAME> stands for the digest and size of an earlier blob.
const (
	imageConfig      = `{"os":"linux","rootfs":{"diff_ids":["sha256:0000000000000000000000000000000000000000000000000000000000000000"]}}`
	imageManifest    = `{"config":{"mediaType":"application/vnd.oci.image.config.v1+json",<config>},"layers":[{<second>}]}`
	snapshotManifest = `{"config":{"mediaType":"` + string(parcelType) + `",<config>},"layers":[{<first>},{<second>}]}`
	soundIndex       = `{"manifests":[{"platform":{"os":"windows"}},{<manifest>,"platform":{"os":"linux","architecture":"amd64"}}]}`
)

// A fakeRegistry serves any documents, each under its right digest.
type fakeRegistry struct {
	reference string
	blobs     atomic.Pointer[map[string]string]
}

func newFakeRegistry(t testing.TB) *fakeRegistry {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	t.Setenv(downloadsVariable, t.TempDir())
	t.Setenv("RAMIFY_LOOPBACK_ONLY", "true")
	r := &fakeRegistry{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		name, kind := path.Base(req.URL.Path), types.OCIManifestSchema1
		if strings.Contains(req.URL.Path, "/manifests/sha256:") {
			http.Redirect(w, req, "/elsewhere/"+name, http.StatusTemporaryRedirect)
			return
		}
		if name == "1" {
			kind = types.OCIImageIndex
		}
		blob, ok := (*r.blobs.Load())[name]
		if w.Header().Set("Content-Type", string(kind)); !ok {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, blob)
	}))
	t.Cleanup(server.Close)
	r.reference = server.Listener.Addr().String() + "/app:1"
	return r
}

func packed(text string) string { return string(zstd.EncodeTo(nil, []byte(text))) }

func (r *fakeRegistry) hold(second, config, manifest, index string) {
	blobs, known := map[string]string{"v2": ""}, []string{}
	for _, blob := range [][2]string{{"first", packed(contents[0])}, {"second", second}, {"config", config}, {"manifest", manifest}} {
		text := strings.NewReplacer(known...).Replace(blob[1])
		blobs["sha256:"+digestOf(text)] = text
		known = append(known, "<"+blob[0]+">", fmt.Sprintf(`"digest":"sha256:%s","size":%d`, digestOf(text), len(text)))
	}
	blobs["1"] = strings.NewReplacer(known...).Replace(index)
	r.blobs.Store(&blobs)
}

func TestLimitsOfAPull(t *testing.T) {
	capped.Run(t, 256<<20, func() {
		d, r := newDaemon(t), newFakeRegistry(t)
		pullImage := func(config, manifest, index string) error {
			r.hold("a layer", config, manifest, index)
			_, err := PullImage(t.Context(), d.Client, r.reference)
			return err
		}
		full := imageConfig + strings.Repeat(" ", oci.MaxDocument-len(imageConfig))
		wantError(t, pullImage(full, imageManifest, soundIndex), "")
		wantError(t, pullImage(full+" ", imageManifest, soundIndex), "over the limit")

		// At the limit the download begins, and finds the layer shorter.
		for size, want := range map[int64]string{oci.MaxBytes: "cut short", oci.MaxBytes + 1: "at most 64 GiB"} {
			wantError(t, pullImage(imageConfig, strings.Replace(imageManifest, "<second>", fmt.Sprint(`<second>,"size":`, size), 1), soundIndex), want)
		}
		tiny := "0" + strings.Repeat(",0", 4_000_000)
		wantError(t, pullImage(imageConfig, imageManifest, `{"manifests":[`+tiny+`]}`), "65536 values")
		wantError(t, pullImage(imageConfig, `{"layers":[`+tiny+`]}`, soundIndex), "65536 values")
		wantError(t, pullImage(`{"history":[`+tiny+`]}`, imageManifest, soundIndex), "65536 values")

		for extra, want := range []string{"", "far larger"} {
			const skippable = "\x50\x2a\x4d\x18"
			size := len(contents[1]) + 4096 + extra - len(packed(contents[1])) - len(skippable) - 4
			r.hold(packed(contents[1])+skippable+string([]byte{byte(size), byte(size >> 8), 0, 0})+strings.Repeat("x", size), description(), snapshotManifest, soundIndex)
			_, err := Pull(t.Context(), d.Client, r.reference, Arrival{})
			wantError(t, err, want)
		}
	})
}

func FuzzPull(f *testing.F) {
	d, r := newDaemon(f), newFakeRegistry(f)
	f.Add(packed(contents[1]), description(), snapshotManifest, soundIndex)
	f.Add("a layer", imageConfig, imageManifest, soundIndex)
	f.Fuzz(func(t *testing.T, second, config, manifest, index string) {
		r.hold(second, config, manifest, index)
		if strings.Contains(manifest, "snapshot") {
			_, err := Pull(t.Context(), d.Client, r.reference, Arrival{})
			d.check(t, err)
		} else if _, err := PullImage(t.Context(), d.Client, r.reference); (d.taken.Swap(nil) == nil) != (err != nil) {
			t.Errorf("the result is %v, which is not what the daemon saw", err)
		}
	})
}
