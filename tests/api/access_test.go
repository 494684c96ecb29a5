package api

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"github.com/ramify-vmm/ramify/tests/capped"
	"github.com/ramify-vmm/ramify/tests/internal/harness"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/client"
)

func TestEveryRouteButHealthNeedsTheToken(t *testing.T) {
	table, err := routeTable()
	if err != nil {
		t.Fatal(err)
	}
	upgrade := []string{"Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="}
	for _, r := range append(table, row{method: "GET", path: "/nowhere"}, row{method: "PUT", path: "/version"}) {
		request := strings.Replace(r.method, "ANY", "GET", 1) + " " + regexp.MustCompile(`\{.*?\}`).ReplaceAllString(r.path, "x")
		want := http.StatusUnauthorized
		if r.path == "/healthz" || r.path == "/readyz" {
			want = http.StatusOK
		}
		for given, headers := range map[string][]string{"": nil, token + "x": upgrade} {
			unauthorized := caller{url: shared.url, token: given, client: shared.client}
			if a, err := unauthorized.exchange(t.Context(), request+"?token="+given, "", headers...); err != nil || a.status != want {
				t.Errorf("%s with the token %q: got %v, %v", request, given, a, err)
			}
		}
	}
	caller{url: shared.url, client: shared.client}.want(t, 401, "GET /v1/sandboxes?token="+token, "")
}

func TestAChangeIsAuditedUnderItsRequestsID(t *testing.T) {
	home := harness.New(t, harness.Workload, "RAMIFY_LISTEN=0", "RAMIFY_NO_AUTH=yes", "RAMIFY_LOG_FORMAT=json", "RAMIFY_LOG_LEVEL=error")
	home.Must("ls") // starts a daemon, which goes by the variables
	c := caller{url: listenURL(home.Log()), client: shared.client}
	a, err := c.exchange(t.Context(), "POST /v1/sandboxes/", "\uFEFF"+idleWorkload, "X-Request-Id: mine-1")
	if err != nil || a.status != http.StatusCreated || a.header.Get("X-Request-Id") != "mine-1" {
		t.Fatalf("got %v with %v, %v", a, a.header, err)
	}
	id := decode[[]object](t, a)[0]["id"].(string)
	home.Must("shutdown", "--discard")
	if !regexp.MustCompile(`"msg":"audit","event":"sandbox.created","id":"` + id + `".*"request_id":"mine-1"`).MatchString(home.Log()) {
		t.Errorf("the log is:\n%s", home.Log())
	}
}

func TestWithNoTokenAWebPageIsKeptOut(t *testing.T) {
	home := harness.New(t, harness.Workload)
	if _, err := home.Serve(t.Context(), nil, "--listen", "localhost:0", "--no-auth"); err != nil {
		t.Fatal(err)
	}
	c := caller{url: listenURL(home.Log()), client: shared.client}
	for header, want := range map[string]int{
		"Host: localhost:1": 200, "Origin: " + c.url: 200,
		"Host: rebound.example": 403, "Origin: https://page.example": 403, "Origin: null": 403, "Sec-Fetch-Site: cross-site": 403,
	} {
		if a, err := c.exchange(t.Context(), "GET /v1/sandboxes", "", header); err != nil || a.status != want {
			t.Errorf("%s: got %v, %v", header, a, err)
		}
	}
}

func TestTLSFromTheSettingsFile(t *testing.T) {
	home := harness.New(t, harness.Workload)
	cert, key, roots := selfSigned(t)
	err := os.Mkdir(home.Dir, 0o700)
	for name, content := range map[string]string{
		"cert.pem": cert, "key.pem": key, "token": "\uFEFF" + token + "\r\n",
		"ramify.toml": "listen = '127.0.0.1:0'\ntoken-file = 'token'\ntls-cert = 'cert.pem'\ntls-key = 'key.pem'\nmax-sandboxes = 1\n",
	} {
		err = errors.Join(err, os.WriteFile(filepath.Join(home.Dir, name), []byte(content), 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
	home.Must("ls")

	web := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
	defer web.CloseIdleConnections()
	c := caller{url: listenURL(home.Log()), token: token, client: web}
	if !strings.HasPrefix(c.url, "https:") {
		t.Fatalf("it listens at %q", c.url)
	}
	caller{url: c.url, client: web}.want(t, 401, "GET /version", "")
	id := decode[[]object](t, c.want(t, 201, "POST /v1/sandboxes", idleWorkload))[0]["id"].(string)
	c.want(t, 503, "POST /v1/sandboxes", idleWorkload)
	conn := c.dial(t, "/v1/sandboxes/"+id+"/exec")
	send(t, conn, websocket.MessageText, `{"args":["verify"]}`)
	readUntil(t, conn, `"exit_code":0`)
	_ = conn.CloseNow()

	// A certificate counts only once its key has come too.
	replace := func(name, content string) {
		if err := os.WriteFile(filepath.Join(home.Dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		web.CloseIdleConnections()
	}
	cert, key, roots = selfSigned(t)
	replace("cert.pem", cert)
	c.want(t, 200, "GET /readyz", "")
	replace("key.pem", key)
	web.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	c.want(t, 200, "GET /version", "")
	if home.Host == api.HostKVM {
		replace("token", "another-"+token)
		c.want(t, 401, "GET /version", "")
		c.token = "another-" + token
	}
	replace("token", "")
	c.want(t, 200, "GET /version", "")
}

func TestAnAccessTokenOpensOneGuestForAWhile(t *testing.T) {
	t.Parallel()
	capped.Guard(t)
	c, holder := shared.caller, shared.caller
	holder.token = "a token of the holder's own"
	create := func() string {
		return decode[[]object](t, c.want(t, 201, "POST /v1/sandboxes", idleWorkload))[0]["id"].(string)
	}
	mine, other := "/v1/sandboxes/"+create(), "/v1/sandboxes/"+create()
	allow := func(status int, vm string, secs float64) {
		c.want(t, status, "POST "+vm+"/access", fmt.Sprintf(`{"token_sha256":"%x","ttl_secs":%g}`, sha256.Sum256([]byte(holder.token)), secs))
	}
	holder.want(t, 401, "GET "+mine, "")
	allow(400, mine, 0)
	allow(400, mine, 3601)
	allow(204, mine, 3600)
	allow(409, other, 600)
	holder.want(t, 200, "POST "+mine+"/exec", `{"args":["verify"]}`)
	holder.want(t, 400, "POST "+mine+"/exec", `{"args":["verify"],"remove":true}`, "cannot remove")
	for _, request := range []string{
		"GET " + other, "POST " + other + "/exec", "GET " + mine[:len(mine)-1], "DELETE " + mine, "PATCH " + mine,
		"POST " + mine + "/branch", "POST " + mine + "/migrate", "POST " + mine + "/access", "GET /v1/sandboxes", "GET /v1/events",
	} {
		holder.want(t, 401, request, "")
	}
	allow(204, mine, 1e-9)
	holder.want(t, 401, "GET "+mine, "")
	c.want(t, 204, "DELETE "+mine, "")
	c.want(t, 204, "DELETE "+other, "")
}

func TestAFollowerHearsOfEachChange(t *testing.T) {
	t.Parallel()
	c, err := client.NewRemote(client.Remote{URL: shared.url, Token: token})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
	defer cancel()
	var kinds []string
	err = c.Follow(ctx, func(change api.Change) {
		if change.Kind == api.ChangesBegin {
			shared.want(t, 201, "POST /v1/sandboxes", `{"name":"followed","workload":"idle","memory_bytes":67108864}`)
			shared.want(t, 204, "DELETE /v1/sandboxes/followed", "")
		} else if change.Name == "followed" {
			if kinds = append(kinds, change.Kind); len(kinds) == 2 {
				cancel()
			}
		}
	})
	if !errors.Is(err, context.Canceled) || !slices.Equal(kinds, []string{"sandbox.created", "sandbox.ended"}) {
		t.Errorf("the follower has heard %q, and ended with %v", kinds, err)
	}
	shared.want(t, 200, "GET /readyz", "")
}

func selfSigned(t *testing.T) (certPEM, keyPEM string, roots *x509.CertPool) {
	t.Helper()
	certFile, keyFile := filepath.Join(t.TempDir(), "cert"), filepath.Join(t.TempDir(), "key")
	err := harness.WriteCertificate(certFile, keyFile)
	cert, certErr := os.ReadFile(certFile)
	key, keyErr := os.ReadFile(keyFile)
	if err := errors.Join(err, certErr, keyErr); err != nil {
		t.Fatal(err)
	}
	roots = x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	return string(cert), string(key), roots
}
