package client

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/ramify-vmm/ramify/tests/capped"
	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/internal/unixsock"
)

// fakeDaemon serves h at a path too long for a socket address.
func fakeDaemon(t *testing.T, h http.HandlerFunc) *Client {
	t.Helper()
	home := filepath.Join(t.TempDir(), strings.Repeat("long", 40))
	if err := os.Mkdir(home, 0o700); err != nil {
		t.Fatal(err)
	}
	dir, err := os.Open(home)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dir.Close() })
	l, err := net.Listen("unix", unixsock.Path(dir, "s"))
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: l, Config: &http.Server{Handler: h}}
	server.Start()
	t.Cleanup(server.Close)
	c := New(filepath.Join(home, "s"))
	t.Cleanup(c.Close)
	return c
}

func events(lines string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", api.EventStream)
		fmt.Fprint(w, lines)
	}
}

func TestProgressComesBeforeTheResult(t *testing.T) {
	c := fakeDaemon(t, events(`{"progress":{"text":"one"}} {"progress":{"text":"two"}} {"status":201,"body":[{"id":"7"}]}`))
	var told []string
	c.Progress = func(p api.Progress) { told = append(told, p.Text) }
	made, err := c.Create(t.Context(), api.CreateRequest{}, nil)
	if err != nil || len(made) != 1 || made[0].ID != "7" || !slices.Equal(told, []string{"one", "two"}) {
		t.Fatalf("got %+v, %v after %q", made, err, told)
	}
}

func TestAnErrorAfterProgressKeepsItsStatus(t *testing.T) {
	c := fakeDaemon(t, events(`{"progress":{"text":"one"}} {"status":409,"body":{"error":"taken"}}`))
	_, err := c.Create(t.Context(), api.CreateRequest{}, nil)
	if e, ok := errors.AsType[*api.Error](err); !ok || *e != (api.Error{Status: 409, Message: "taken"}) {
		t.Fatalf("got %#v", err)
	}
}

func TestAStreamThatBreaksOffIsNoSuccess(t *testing.T) {
	c := fakeDaemon(t, events(`{"progress":{"text":"one"}}`))
	if _, err := c.Create(t.Context(), api.CreateRequest{}, nil); err == nil || !strings.Contains(err.Error(), "no response") {
		t.Fatalf("got %v", err)
	}
}

func TestNamesCannotChangeTheRoute(t *testing.T) {
	paths := make(chan string, 10)
	c := fakeDaemon(t, func(w http.ResponseWriter, r *http.Request) {
		paths <- r.RequestURI
		w.WriteHeader(http.StatusNoContent)
	})
	for _, name := range []string{"", ".", "..", "/"} {
		if err := c.Remove(t.Context(), name); err == nil {
			t.Errorf("%q was sent", name)
		}
	}
	if err := c.Remove(t.Context(), "../images/x?y"); err != nil {
		t.Fatal(err)
	}
	if got, want := <-paths, "/v1/sandboxes/..%2Fimages%2Fx%3Fy"; got != want {
		t.Errorf("asked for %s, want %s", got, want)
	}
}

func TestAFileThatCannotBeReadIsBlamed(t *testing.T) {
	c := fakeDaemon(t, func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	failure := errors.New("bad sector")
	_, err := c.ImportImage(t.Context(), "x", io.MultiReader(strings.NewReader("start"), iotest.ErrReader(failure)))
	if err == nil || err.Error() != failure.Error() {
		t.Fatalf("got %v", err)
	}
}

func TestArgumentsAreNeverAlteredOnTheWay(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s was sent", r.URL) }))
	defer server.Close()
	c, to, latin1 := remote(t, Remote{URL: server.URL}), Target{URL: server.URL}, []string{"A=caf\xe9"}
	_, exec := c.Exec(t.Context(), "a", Command{Args: latin1})
	_, boot := c.Create(t.Context(), api.CreateRequest{Command: latin1}, nil)
	_, branch := c.Migrate(t.Context(), "a", to, api.ArrivalRequest{Branch: &api.BranchRequest{Env: latin1}})
	_, move := c.Migrate(t.Context(), "a", to, api.ArrivalRequest{Secrets: []api.Secret{{Value: latin1[0]}}})
	for i, err := range []error{exec, boot, branch, move} {
		if err == nil || !strings.Contains(err.Error(), "UTF-8") {
			t.Errorf("call %d gave %v", i, err)
		}
	}
}

func TestAResponseIsBounded(t *testing.T) {
	for size, want := range map[int64]error{maxResponse: nil, maxResponse + 1: errLongResponse} {
		if _, err := io.Copy(io.Discard, &bounded{io.LimitReader(rand.NewChaCha8([32]byte{}), size), maxResponse}); !errors.Is(err, want) {
			t.Errorf("%d bytes: got %v, want %v", size, err, want)
		}
	}
	capped.Run(t, 6*maxResponse, func() {
		for _, kind := range []string{"application/json", api.EventStream} {
			c := fakeDaemon(t, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", kind)
				_, err := io.WriteString(w, `{"error":"`)
				for more := []byte(strings.Repeat("x", 1<<20)); err == nil; {
					_, err = w.Write(more)
				}
			})
			if _, err := c.Status(t.Context()); !errors.Is(err, errLongResponse) {
				t.Errorf("%s without end: %v", kind, err)
			}
			runtime.GC()
		}
	})
}

func TestACommandHasAtMost1MiB(t *testing.T) {
	capped.Guard(t)
	room := api.MaxRequestBytes - len(`{"args":[""]}`)
	for extra, fits := range []bool{true, false} {
		if _, err := (Command{Args: []string{strings.Repeat("x", room+extra)}}).encode(false); (err == nil) != fits {
			t.Errorf("%d bytes over: %v", extra, err)
		}
	}
}
