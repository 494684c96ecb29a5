// Package registry pushes to, pulls from and resumes from Debian's docker-registry, with TLS and tokens, through a proxy that cuts connections.
package registry

import (
	"bufio"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"math/big"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ramify-vmm/ramify/tests/internal/debian"
	"github.com/ramify-vmm/ramify/tests/registrytest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A server is the proxy, which also issues the tokens, and the registry behind it.
type server struct {
	*httptest.Server
	t       *testing.T
	dir     string
	backend atomic.Pointer[backend]
	// away fails the daemon's downloads.
	away        atomic.Bool
	blobs, cuts atomic.Int64
	// scopes has those of each token, and daemonSaid each Authorization that a daemon has sent.
	scopes, daemonSaid sync.Map
}

// A backend is one run of the registry, which takes only the tokens of its own key.
type backend struct {
	url         *url.URL
	key         *ecdsa.PrivateKey
	certificate []byte
}

func newServer(t *testing.T) *server {
	s := &server{t: t, dir: t.TempDir()}
	s.Server = httptest.NewUnstartedServer(s)
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.StartTLS()
	t.Cleanup(s.Close)
	key, err := x509.MarshalPKCS8PrivateKey(s.TLS.Certificates[0].PrivateKey)
	check(t, err)
	s.write("tls.key", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	s.write("tls.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw}))
	s.expireTokens()
	return s
}

func (s *server) write(name string, data []byte) string {
	check(s.t, os.WriteFile(filepath.Join(s.dir, name), data, 0o600))
	return filepath.Join(s.dir, name)
}

func (s *server) host() string { return s.Listener.Addr().String() }

// env is that of a user who has logged in and trusts the registry's certificate.
func (s *server) env(password string) []string {
	return append((&registrytest.Registry{Host: s.host()}).Env(s.t, password), "SSL_CERT_FILE="+filepath.Join(s.dir, "tls.pem"))
}

const config = `{version: 0.1, log: {accesslog: {disabled: true}}, storage: {filesystem: {rootdirectory: %[1]s/data}},
 http: {addr: "127.0.0.1:0", relativeurls: true, tls: {certificate: %[1]s/tls.pem, key: %[1]s/tls.key}},
 auth: {token: {realm: "%[2]s/token", service: test, issuer: test, rootcertbundle: %[1]s/tokens.pem}}}`

// expireTokens starts a registry with a new key on the same storage.
func (s *server) expireTokens() {
	var b backend
	var err error
	b.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(s.t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	b.certificate, err = x509.CreateCertificate(rand.Reader, template, template, b.key.Public(), b.key)
	check(s.t, err)
	s.write("tokens.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: b.certificate}))
	program := filepath.Join(debian.Root(s.t, "docker-registry"), "usr/bin/docker-registry")
	cmd := exec.CommandContext(s.t.Context(), program, "serve", s.write("config.yml", fmt.Appendf(nil, config, s.dir, s.URL)))
	stderr, err := cmd.StderrPipe()
	check(s.t, err)
	check(s.t, cmd.Start())
	s.t.Cleanup(func() { _ = cmd.Wait() }) // it has been killed
	var said []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); said = append(said, lines.Text()) {
		if address := regexp.MustCompile(`listening on (127\.0\.0\.1:\d+)`).FindStringSubmatch(lines.Text()); address != nil {
			go func() { _, _ = io.Copy(io.Discard, stderr) }()
			b.url = &url.URL{Scheme: "https", Host: address[1]}
			s.backend.Store(&b)
			return
		}
	}
	s.t.Fatalf("the registry did not start: %q", said)
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	isBlob, fromDaemon := strings.Contains(r.URL.Path, "/blobs/"), strings.HasPrefix(r.UserAgent(), "ramify-daemon")
	if fromDaemon {
		s.daemonSaid.Store(r.Header.Get("Authorization"), true)
	}
	switch {
	case r.URL.Path == "/token":
		s.issueToken(w, r)
		return
	case isBlob && fromDaemon && s.away.Load():
		http.Error(w, "", http.StatusGone) // which is not retried at once
		return
	}
	proxy := &httputil.ReverseProxy{Transport: s.Client().Transport, ErrorLog: s.Config.ErrorLog, FlushInterval: -1}
	proxy.Rewrite = func(p *httputil.ProxyRequest) { p.SetURL(s.backend.Load().url) }
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	if isBlob && (r.Method == http.MethodGet || r.Method == http.MethodPatch) && s.blobs.Add(1)%5 == 0 {
		r.Body = s.cut(r.Body)
		proxy.ModifyResponse = func(response *http.Response) error {
			response.Body = s.cut(response.Body)
			return nil
		}
	}
	proxy.ServeHTTP(w, r)
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// cut fails a body that is longer than a few packets.
func (s *server) cut(body io.ReadCloser) io.ReadCloser {
	left := 20000
	return io.NopCloser(readerFunc(func(p []byte) (n int, err error) {
		if left <= 0 {
			s.cuts.Add(1)
			return 0, io.ErrUnexpectedEOF
		}
		n, err = body.Read(p[:min(len(p), left)])
		left -= n
		return n, err
	}))
}

// issueToken follows Docker's token specification.
func (s *server) issueToken(w http.ResponseWriter, r *http.Request) {
	if user, password, _ := r.BasicAuth(); user != registrytest.User || password != registrytest.Password {
		http.Error(w, "", http.StatusUnauthorized)
		return
	}
	var access []any
	for _, scope := range r.URL.Query()["scope"] {
		fields := strings.Split(scope, ":")
		access = append(access, map[string]any{"type": fields[0], "name": fields[1], "actions": strings.Split(fields[2], ",")})
	}
	encode := func(v map[string]any) string {
		text, _ := json.Marshal(v) // plain data always encodes
		return base64.RawURLEncoding.EncodeToString(text)
	}
	b := s.backend.Load()
	token := encode(map[string]any{"typ": "JWT", "alg": "ES256", "x5c": [][]byte{b.certificate}}) + "." +
		encode(map[string]any{"iss": "test", "aud": "test", "exp": time.Now().Add(time.Hour).Unix(), "access": access})
	digest := sha256.Sum256([]byte(token))
	x, y, _ := ecdsa.Sign(rand.Reader, b.key, digest[:]) // the key is valid
	token += "." + base64.RawURLEncoding.EncodeToString(slices.Concat(x.FillBytes(make([]byte, 32)), y.FillBytes(make([]byte, 32))))
	s.scopes.Store("Bearer "+token, strings.Join(r.URL.Query()["scope"], " "))
	fmt.Fprintf(w, `{"token":%q}`, token)
}
