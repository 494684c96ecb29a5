// Package registrytest gives a test an OCI registry on loopback, and Docker
// credentials of its own. The tests of any directory may import it.
package registrytest

import (
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// The only login that a Registry accepts.
const (
	User     = "ada"
	Password = "open sesame"
)

// A Registry keeps its contents in memory, and serves nobody who has not logged in.
type Registry struct {
	// Host is its address and port, with which references begin.
	Host string

	contents http.Handler

	mu            sync.Mutex
	requests      []string                          // guarded by mu
	corrupt       func(http.ResponseWriter, []byte) // guarded by mu
	corruptSuffix string                            // guarded by mu
}

// Start serves a registry until the test ends.
func Start(t testing.TB) *Registry {
	r := &Registry{contents: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	server := httptest.NewServer(r)
	t.Cleanup(server.Close)
	r.Host = server.Listener.Addr().String()
	return r
}

func (r *Registry) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if user, password, _ := req.BasicAuth(); user != User || password != Password {
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		http.Error(w, `{"errors":[{"code":"UNAUTHORIZED","message":"authentication required"}]}`, http.StatusUnauthorized)
		return
	}
	r.mu.Lock()
	r.requests = append(r.requests, req.Method+" "+req.URL.RequestURI())
	corrupt, corruptSuffix := r.corrupt, r.corruptSuffix
	r.mu.Unlock()
	if corrupt == nil || req.Method != http.MethodGet || !strings.HasSuffix(req.URL.Path, corruptSuffix) {
		r.contents.ServeHTTP(w, req)
		return
	}
	sound := httptest.NewRecorder()
	r.contents.ServeHTTP(sound, req)
	w.Header().Set("Content-Type", sound.Header().Get("Content-Type"))
	w.Header().Set("Content-Length", fmt.Sprint(sound.Body.Len()))
	corrupt(w, sound.Body.Bytes())
}

// Requests returns those served since the last call, each as "METHOD /path?query".
func (r *Registry) Requests() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	served := r.requests
	r.requests = nil
	return served
}

// Corrupt has send respond to every GET whose path ends in suffix, such as a digest,
// in place of any earlier one. A nil send repairs the registry.
func (r *Registry) Corrupt(suffix string, send func(w http.ResponseWriter, body []byte)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.corrupt, r.corruptSuffix = send, suffix
}

// Cut makes Corrupt hang up halfway.
func Cut(w http.ResponseWriter, body []byte) { _, _ = w.Write(body[:len(body)/2]) }

// Flip makes Corrupt change one bit.
func Flip(w http.ResponseWriter, body []byte) {
	body[len(body)/2] ^= 1
	_, _ = w.Write(body)
}

// Env returns the variables, as KEY=VALUE, with which a process logs in with
// password, sees none of the user's credentials or downloads, and stays on loopback. An
// empty password gives no login.
func (r *Registry) Env(t testing.TB, password string) []string {
	t.Helper()
	dir, config := t.TempDir(), "{}"
	if password != "" {
		config = fmt.Sprintf(`{"auths":{%q:{"auth":%q}}}`, r.Host, base64.StdEncoding.EncodeToString([]byte(User+":"+password)))
	}
	if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	return []string{"DOCKER_CONFIG=" + dir, "RAMIFY_DOWNLOADS=" + dir, "RAMIFY_LOOPBACK_ONLY=true"}
}

// Login gives the test's own process the variables of Env.
func (r *Registry) Login(t testing.TB, password string) {
	t.Helper()
	for _, pair := range r.Env(t, password) {
		key, value, _ := strings.Cut(pair, "=")
		t.Setenv(key, value)
	}
}

// Access lets a test reach the registry through package remote, past the code under test.
func Access() remote.Option { return remote.WithAuth(&authn.Basic{Username: User, Password: Password}) }
