package registry

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"strconv"
	"time"

	"github.com/ramify-vmm/ramify/guest/oci"
)

const (
	insecureVariable = "RAMIFY_INSECURE_REGISTRIES"
	loopbackVariable = "RAMIFY_LOOPBACK_ONLY"

	timeout = time.Minute
)

const errStalled = plainError("the registry has stopped sending; try again")

// A guard sees every request, also those that a redirect or a token service causes.
type guard struct {
	next     http.RoundTripper
	timeout  time.Duration // with a download that brings nothing
	insecure insecureHosts
}

// RoundTrip follows a download's redirect to a private address itself. The library
// refuses them all, which shuts out a registry whose storage has no name.
func (g guard) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := g.send(req)
	for hops := 0; err == nil; hops++ {
		to := redirectOf(resp)
		// After the first hop the library would resolve a relative address against the wrong host.
		if to == nil || hops == 0 && (!isPrivate(to) || to.Host == req.URL.Host) {
			break
		}
		if _ = resp.Body.Close(); hops == maxRedirects { // only read
			return nil, plainError(fmt.Sprintf("%s redirects a download more than %d times", req.URL.Host, maxRedirects))
		}
		resp, err = g.send(redirected(resp, to))
	}
	if err == nil && resp.StatusCode == http.StatusOK && asksForBlob(req) {
		resp.Body = &resumingBody{ReadCloser: resp.Body, req: resp.Request, send: g.send, size: resp.ContentLength}
	}
	return resp, err
}

func (g guard) send(req *http.Request) (*http.Response, error) {
	if err := cmp.Or(g.admitRedirect(req), g.admit(req.URL)); err != nil {
		if req.Body != nil {
			_ = req.Body.Close() // only read
		}
		return nil, err
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	watchdog := time.AfterFunc(g.timeout, func() { cancel(errStalled) })
	if req.Method != http.MethodGet && req.Method != http.MethodHead {
		watchdog.Stop() // an upload gets its response only when it is over
	}
	resp, err := g.next.RoundTrip(req.WithContext(ctx))
	watchdog.Stop()
	if err != nil {
		cancel(nil)
		return nil, err
	}
	resp.Request, resp.Body = req, &watchedBody{resp.Body, watchdog, g.timeout, cancel}
	if asksForManifest(req) {
		if resp.Body, err = checkManifest(resp.Body); err != nil {
			return nil, err
		}
	}
	return resp, nil
}

func asksForManifest(req *http.Request) bool {
	return path.Base(path.Dir(original(req).URL.Path)) == "manifests"
}

// checkManifest comes before the library, which decodes any manifest of up to 100 MiB.
func checkManifest(body io.ReadCloser) (io.ReadCloser, error) {
	defer body.Close()
	text, err := io.ReadAll(io.LimitReader(body, oci.MaxDocument+1))
	if err != nil {
		return nil, err
	}
	if err := oci.CheckDocument(text); err != nil {
		return nil, plainError("the registry's manifest " + err.Error())
	}
	return io.NopCloser(bytes.NewReader(text)), nil
}

func (g guard) admit(u *url.URL) error {
	if isLoopback(u.Host) {
		return nil
	}
	if setting := os.Getenv(loopbackVariable); setting != "" {
		if on, err := strconv.ParseBool(setting); on || err != nil {
			return plainError(fmt.Sprintf("%s is not on this machine, and %s is set", u.Host, loopbackVariable))
		}
	}
	// The library would fall back to plain HTTP for any private address.
	if u.Scheme != "https" && !g.insecure.allow(u.Host) {
		return plainHTTPError(u.Host)
	}
	return nil
}

type plainHTTPError string

func (host plainHTTPError) Error() string {
	return fmt.Sprintf("if %s speaks only plain HTTP, and you trust the network, set %s=%[1]s", string(host), insecureVariable)
}

// isLoopback asks no resolver, which would already be traffic.
func isLoopback(hostPort string) bool {
	u := &url.URL{Host: hostPort}
	return u.Hostname() == "localhost" || addressOf(u).IsLoopback()
}

// A watchedBody times only its reads, since a slow reader is not the registry's fault.
type watchedBody struct {
	body     io.ReadCloser
	watchdog *time.Timer
	timeout  time.Duration
	cancel   context.CancelCauseFunc
}

func (w *watchedBody) Read(p []byte) (int, error) {
	w.watchdog.Reset(w.timeout)
	n, err := w.body.Read(p)
	if !w.watchdog.Stop() && err != nil {
		err = errStalled
	}
	return n, err
}

func (w *watchedBody) Close() error {
	defer w.cancel(nil)
	return w.body.Close()
}
