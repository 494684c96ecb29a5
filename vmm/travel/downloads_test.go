package travel

import (
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/ramify-vmm/ramify/tests/registrytest"
	"github.com/ramify-vmm/ramify/vmm/api"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// fetched counts the requests for a blob since the registry was last asked.
func fetched(requests []string, blob v1.Hash) int {
	return len(slices.DeleteFunc(slices.Clone(requests), func(r string) bool { return !strings.HasPrefix(r, "GET") || !strings.HasSuffix(r, blob.Hex) }))
}

func TestImagesShareTheirLayers(t *testing.T) {
	d, r := newDaemon(t), registrytest.Start(t)
	r.Login(t, registrytest.Password)
	base, own := must(random.Image(100, 1)), must(random.Layer(100, types.DockerLayer))
	shared := must(base.Manifest()).Layers[0]
	pull := func(tag string, image v1.Image) []string {
		t.Helper()
		wantError(t, remote.Write(must(name.ParseReference(r.Host+tag)), image, registrytest.Access()), "")
		r.Requests()
		_, err := PullImage(t.Context(), d.Client, r.Host+tag)
		wantError(t, err, "")
		return r.Requests()
	}
	pull("/base:1", base)
	if requests := pull("/app:1", must(mutate.AppendLayers(base, own))); fetched(requests, shared.Digest) != 0 || fetched(requests, must(own.Digest())) != 1 {
		t.Errorf("the second image took %q", requests)
	}

	// Neither a damaged copy here nor one wrong download does harm.
	wantError(t, os.WriteFile(must(openDownloads()).path(shared), make([]byte, shared.Size), 0o600), "")
	r.Corrupt(shared.Digest.Hex, func(w http.ResponseWriter, body []byte) {
		r.Corrupt("", nil)
		registrytest.Flip(w, body)
	})
	d.Progress = func(p api.Progress) {
		if p.Total == 0 {
			t.Errorf("a download was reported as the notice %q", p.Text)
		}
	}
	if requests := pull("/base:2", base); fetched(requests, shared.Digest) != 2 {
		t.Errorf("the third image took %q", requests)
	}
}

func TestARepeatedPullGetsOnlyWhatIsMissing(t *testing.T) {
	d, r := newDaemon(t), registrytest.Start(t)
	r.Login(t, registrytest.Password)
	reference := must(Push(t.Context(), d.Client, "t", r.Host+"/app:1")).Reference
	s := must(find(t.Context(), must(name.ParseReference(reference))))
	first, last := s.manifest.Layers[0], s.manifest.Layers[1]
	r.Corrupt(last.Digest.Hex, registrytest.Flip)
	_, err := Pull(t.Context(), d.Client, reference, Arrival{})
	wantError(t, err, "does not match")

	r.Corrupt("", nil)
	r.Requests()
	_, err = Pull(t.Context(), d.Client, reference, Arrival{})
	if d.check(t, err); fetched(r.Requests(), first.Digest) != 0 || s.downloads.find(first) != nil || s.downloads.find(last) != nil {
		t.Error("a part was downloaded twice, or is kept twice")
	}
}

func TestTheImageThatNeedsLeastIsFoundInNestedIndexes(t *testing.T) {
	r := registrytest.Start(t)
	r.Login(t, registrytest.Password)
	entry := func(architecture, variant string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: must(random.Image(1, 1)), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture, Variant: variant}}}
	}
	want, ref := entry("amd64", "v2"), must(name.ParseReference(r.Host+"/app:1"))
	inner := mutate.IndexAddendum{Add: mutate.AppendManifests(empty.Index, entry("amd64", "v9"), want)}
	wantError(t, remote.WriteIndex(ref, mutate.AppendManifests(empty.Index, entry("arm64", ""), entry("amd64", "v3"), inner), registrytest.Access()), "")
	if got := must(find(t.Context(), ref)).found.Digest; got != must(want.Add.Digest()) {
		t.Errorf("found %s", got)
	}
}

func TestTheDownloadsThatWereUsedLastStay(t *testing.T) {
	d := downloads(t.TempDir())
	var blobs []v1.Descriptor
	for i, text := range []string{"first", "other", "third"} {
		digest, size, _ := v1.SHA256(strings.NewReader(text)) // a string always reads
		blobs = append(blobs, v1.Descriptor{Digest: digest, Size: size})
		wantError(t, must(d.add(blobs[i], func(w io.Writer) error { return failure(io.WriteString(w, text)) })).Close(), "")
		wantError(t, os.Chtimes(d.path(blobs[i]), time.Time{}, time.Unix(int64(i+1), 0)), "")
	}
	wantError(t, os.WriteFile(string(d)+"/the user's", make([]byte, 100), 0o600), "")
	wantError(t, d.find(blobs[0]).Close(), "")
	if d.trim(10); len(must(os.ReadDir(string(d)))) != 3 || d.find(blobs[1]) != nil {
		t.Errorf("left %v", must(os.ReadDir(string(d))))
	}
}

func failure[T any](_ T, err error) error { return err }
