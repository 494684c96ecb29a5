package registry

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"

	"github.com/ramify-vmm/ramify/tests/capped"
	"github.com/ramify-vmm/ramify/tests/registrytest"
)

var digest = "sha256:" + strings.Repeat("ab", 32)

func wantError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Errorf("got the error %v; want one with %q", err, phrase)
	}
}

func TestEachReferenceHasOneSpelling(t *testing.T) {
	for text, want := range map[string]string{
		"python":                              "python:latest",
		" python:3.12\r\n":                    "python:3.12",
		"docker://python:3.12":                "python:3.12",
		"library/python:3.12":                 "python:3.12",
		"docker.io/python:3.12":               "python:3.12",
		"index.docker.io/library/python:3.12": "python:3.12",
		"docker.io/ada/tool:V1":               "ada/tool:V1",
		"docker.io/library/a/b":               "library/a/b:latest",
		"docker.io/a.b/c":                     "docker.io/a.b/c:latest",
		"localhost:5000/a/b":                  "localhost:5000/a/b:latest",
		"[::1]:5000/a:1":                      "[::1]:5000/a:1",
		"python:3.12@" + digest:               "python@" + digest,
	} {
		if ref, err := Parse(text); err != nil || Familiar(ref) != want {
			t.Errorf("%q gives %v, %v; want %s", text, ref, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "not a reference", "python:": "not a reference", "a b": "not a reference", "a.test/../b": "not a reference",
		"./a.tar": "not a reference", "/tmp/a": "not a reference", "a:..": "not a reference", "a@sha256:ab": "not a reference",
		"Python:3.12": "capital letters", "https://a.test/b": `leave out "https://"`,
	} {
		_, err := Parse(text)
		wantError(t, err, want)
	}
}

func TestAReferenceHasAtMost768Bytes(t *testing.T) {
	capped.Guard(t)
	longest := strings.Repeat("h", maxReference-len(".test/app")) + ".test/app"
	if _, err := Parse(longest); err != nil {
		t.Error(err)
	}
	_, err := Parse("h" + longest)
	wantError(t, err, "not a reference")
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"python", "docker.io/library/a/b:1", "localhost:5000/a@" + digest} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		ref, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(Familiar(ref)); err != nil || again.Name() != ref.Name() {
			t.Errorf("%q is %s, but its spelling %s gives %v, %v", text, ref.Name(), Familiar(ref), again, err)
		}
	})
}

// nowhere stands in for the network, so that a broken guard sends nothing.
type nowhere struct{}

var errPassed = errors.New("passed")

func (nowhere) RoundTrip(*http.Request) (*http.Response, error) { return nil, errPassed }

func TestGuard(t *testing.T) {
	for _, c := range []struct{ loopbackOnly, insecure, url, want string }{
		{"true", "", "http://127.0.0.1:5000", "passed"},
		{"true", "", "http://localhost", "passed"},
		{"true", "", "https://registry.test", loopbackVariable},
		{"yes", "", "https://localhost.test", loopbackVariable},
		{"false", "", "https://registry.test", "passed"},
		{"", "", "http://registry.test:5000", insecureVariable + "=registry.test:5000"},
		{"", "a.test, registry.test:5000", "http://registry.test:5000", "passed"},
	} {
		t.Setenv(loopbackVariable, c.loopbackOnly)
		t.Setenv(insecureVariable, c.insecure)
		_, err := usersGuard(nowhere{}, timeout).RoundTrip(httptest.NewRequest(http.MethodGet, c.url, nil)) //nolint:bodyclose // there is none
		wantError(t, err, c.want)
	}
}

func TestStalledDownloadEnds(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/body" {
			_ = http.NewResponseController(w).Flush()
		}
		<-r.Context().Done()
	}))
	defer server.Close()
	client := http.Client{Transport: usersGuard(server.Client().Transport, 50*time.Millisecond)}
	for _, path := range []string{"/head", "/body"} {
		resp, err := client.Get(server.URL + path)
		if err == nil {
			_, err = io.ReadAll(resp.Body)
			_ = resp.Body.Close()
		}
		wantError(t, err, string(errStalled))
	}
	_, err := client.Head(server.URL) //nolint:bodyclose // there is none
	wantError(t, err, string(errStalled))
}

func TestDownloads(t *testing.T) {
	const content = "the contents of a layer"
	r := registrytest.Start(t)
	ref, err := Parse(r.Host + "/app:1")
	if err != nil {
		t.Fatal(err)
	}
	layer := static.NewLayer([]byte(content), "text/plain")
	if err := remote.WriteLayer(ref.Context(), layer, registrytest.Access()); err != nil {
		t.Fatal(err)
	}
	blob := v1.Descriptor{Size: int64(len(content))}
	blob.Digest, _ = layer.Digest()
	fetch := func(ref name.Reference, blob v1.Descriptor) error {
		puller, err := remote.NewPuller(Options(t.Context())...)
		if err != nil {
			return err
		}
		body, err := OpenBlob(t.Context(), puller, ref.Context(), blob)
		if err != nil {
			return Explain(ref, err)
		}
		defer body.Close()
		got, err := io.ReadAll(body)
		if err == nil && string(got) != content {
			t.Errorf("downloaded %q", got)
		}
		return Explain(ref, err)
	}

	r.Login(t, "")
	wantError(t, fetch(ref, blob), "without a login")
	r.Login(t, "wrong")
	wantError(t, fetch(ref, blob), "refused your login")
	if err := os.WriteFile(filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"), []byte("{"), 0o600); err != nil {
		t.Fatal(err)
	}
	wantError(t, fetch(ref, blob), "read your Docker credentials")

	r.Login(t, registrytest.Password)
	if err := fetch(ref, blob); err != nil {
		t.Error(err)
	}
	_, err = remote.Get(ref, Options(t.Context())...)
	wantError(t, Explain(ref, err), "does not have "+r.Host+"/app:1")
	wantError(t, fetch(ref, v1.Descriptor{Digest: v1.Hash{Algorithm: "sha256", Hex: digest[7:]}}), "has lost a part")
	wantError(t, fetch(ref, v1.Descriptor{Digest: blob.Digest, Size: 3}), "does not match")
	r.Corrupt(blob.Digest.Hex, registrytest.Cut)
	wantError(t, fetch(ref, blob), "cut short after 11 of 23 bytes")
	r.Corrupt(blob.Digest.Hex, registrytest.Flip)
	wantError(t, fetch(ref, blob), "does not match")
}

// A slowServer sends the head of its response after one wait, and the body after another.
type slowServer struct{ head, body time.Duration }

func (l slowServer) RoundTrip(req *http.Request) (*http.Response, error) {
	wait := func(d time.Duration) error {
		select {
		case <-time.After(d):
			return nil
		case <-req.Context().Done():
			return context.Cause(req.Context())
		}
	}
	if err := wait(l.head); err != nil {
		return nil, err
	}
	body, feed := io.Pipe()
	go func() { feed.CloseWithError(wait(l.body)) }()
	return &http.Response{Body: body}, nil
}

func TestARegistryMayBeSilentForAMinute(t *testing.T) {
	capped.Guard(t)
	const under, over = time.Minute - 1, time.Minute + 1
	for registry, want := range map[slowServer]error{{under, under}: nil, {over, 0}: errStalled, {0, over}: errStalled} {
		synctest.Test(t, func(t *testing.T) {
			resp, err := usersGuard(registry, timeout).RoundTrip(httptest.NewRequest(http.MethodGet, "http://localhost", nil))
			if err == nil {
				_, err = io.ReadAll(resp.Body)
				_ = resp.Body.Close()
			}
			if !errors.Is(err, want) {
				t.Errorf("%+v: got %v, want %v", registry, err, want)
			}
		})
	}
}
