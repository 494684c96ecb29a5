package registry

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/ramify-vmm/ramify/tests/registrytest"
)

// The library counts loopback among the private addresses, and the registry has a name.
func TestStorageMayHaveOnlyAnAddress(t *testing.T) {
	const content = "the contents of a layer"
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			t.Error("the storage was given the login")
		}
		if r.URL.Path != "/moved" {
			http.Redirect(w, r, "/moved", http.StatusFound)
			return
		}
		fmt.Fprint(w, content)
	}))
	defer storage.Close()
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, _, ok := r.BasicAuth(); !ok {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		http.Redirect(w, r, storage.URL+"/bucket", http.StatusTemporaryRedirect)
	}))
	defer front.Close()
	login := registrytest.Registry{Host: strings.Replace(front.Listener.Addr().String(), "127.0.0.1", "localhost", 1)}
	login.Login(t, registrytest.Password)

	ref, err := Parse(login.Host + "/app:1")
	wantNoError(t, err)
	puller, err := remote.NewPuller(Options(t.Context())...)
	wantNoError(t, err)
	sum := v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sha256.Sum256([]byte(content)))}
	body, err := OpenBlob(t.Context(), puller, ref.Context(), v1.Descriptor{Digest: sum, Size: int64(len(content))})
	wantNoError(t, err)
	defer body.Close()
	if got, err := io.ReadAll(body); err != nil || string(got) != content {
		t.Errorf("got %q, %v", got, err)
	}
}

func wantNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A redirector stands in for the network. It redirects each request but the one to /end.
type redirector string

func (to redirector) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Path == "/end" {
		return nil, errPassed
	}
	return &http.Response{StatusCode: http.StatusFound, Header: http.Header{"Location": {string(to)}}, Body: http.NoBody}, nil
}

func TestWhereARegistryMayRedirect(t *testing.T) {
	t.Setenv(loopbackVariable, "")
	for _, c := range []struct{ insecure, to, want string }{
		{"", "https://10.1.2.3:9000/end", "passed"},
		{"", "https://storage.test/end", "passed"},
		{"", "http://10.1.2.3:9000/end", insecureVariable + "=10.1.2.3:9000"},
		{"10.1.2.3:9000", "http://10.1.2.3:9000/end", "passed"},
		{"", "http://127.0.0.1:9000/end", "on this machine"},
		{"", "http://[::ffff:127.0.0.1]:9000/end", "on this machine"},
		{"", "http://localhost:9000/end", "on this machine"},
		{"localhost:9000", "http://localhost:9000/end", "passed"},
		{"169.254.7.7", "http://169.254.7.7/end", "no registry keeps"},
		{"", "https://0.0.0.0/end", "no registry keeps"},
		{"", "https://10.1.2.3/again", "more than 10 times"},
	} {
		t.Setenv(insecureVariable, c.insecure)
		client := http.Client{Transport: usersGuard(redirector(c.to), timeout)}
		_, err := client.Get("https://registry.test/v2/app/blobs/" + digest) //nolint:bodyclose // there is none
		wantError(t, err, c.want)
	}
}
