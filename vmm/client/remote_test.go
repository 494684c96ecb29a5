package client

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/ramify-vmm/ramify/vmm/api"
)

func remote(t *testing.T, r Remote) *Client {
	t.Helper()
	c, err := NewRemote(r)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

// eachKindOfCall makes a plain call, a download, an upload and a WebSocket.
func eachKindOfCall(t *testing.T, c *Client) []error {
	_, exec := c.Exec(t.Context(), "a", Command{Args: []string{"true"}})
	return []error{
		c.Ping(t.Context(), "a"), c.ReadFile(t.Context(), "a", "/f", io.Discard),
		c.WriteFile(t.Context(), "a", "/f", strings.NewReader("x")), exec,
	}
}

func TestTheTokenGoesOnlyToATrustedServer(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusTeapot)
		fmt.Fprintf(w, `{"error":%q}`, r.Header.Get("Authorization")+" "+r.URL.Path)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()

	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	for i, err := range eachKindOfCall(t, remote(t, Remote{URL: server.URL + "/proxy/", Token: "\ufeffsecret\r\n", Roots: roots})) {
		if err == nil || !strings.HasPrefix(err.Error(), "Bearer secret /proxy/v1/sandboxes/a/") {
			t.Errorf("call %d gave %v", i, err)
		}
	}
	for i, err := range eachKindOfCall(t, remote(t, Remote{URL: server.URL, Token: "secret", Roots: x509.NewCertPool()})) {
		if _, ok := errors.AsType[x509.UnknownAuthorityError](err); !ok {
			t.Errorf("call %d to a stranger gave %v", i, err)
		}
	}
}

func TestRedirectsAreNotFollowed(t *testing.T) {
	c := fakeDaemon(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/elsewhere" {
			t.Error("the client followed")
			return
		}
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
	})
	for i, err := range eachKindOfCall(t, c) {
		if e, ok := errors.AsType[*api.Error](err); !ok || e.Status != http.StatusTemporaryRedirect {
			t.Errorf("call %d gave %v", i, err)
		}
	}
}

func TestURLsReadAsPeopleTypeThem(t *testing.T) {
	roots := x509.NewCertPool()
	for r, want := range map[Remote]string{
		{URL: " localhost:8889 "}:                   "http://localhost:8889",
		{URL: "localhost:8889", Roots: roots}:       "https://localhost:8889",
		{URL: "HTTPS://[::1]:8889/"}:                "https://[::1]:8889",
		{URL: "http://localhost/v1/"}:               "http://localhost",
		{URL: "http://localhost", Roots: roots}:     "",
		{URL: "ftp://localhost"}:                    "",
		{URL: "http://:8889"}:                       "",
		{URL: "http://user:secret@localhost"}:       "",
		{URL: "http://localhost?token=secret"}:      "",
		{URL: "localhost", Token: "secret\nX-A: b"}: "",
	} {
		c, err := NewRemote(r)
		if err == nil && c.origin != want || err != nil && (want != "" || strings.Contains(err.Error(), "secret")) {
			t.Errorf("%q gave %+v, %v; want %q", r.URL, c, err, want)
		}
	}
}
