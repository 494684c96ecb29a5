package web

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"

	"github.com/ramify-vmm/ramify/guest/wire"
)

const (
	// passCookie lets a browser into one preview, and nowhere else.
	passCookie = "ramify_preview"
	// prefixElements is how many elements of a preview's path are the route's own.
	prefixElements = 4
)

// splitPreview cuts /sandboxes/ID/preview/PORT/REST in two, with the escapes as they came.
func splitPreview(r *http.Request) (prefix, rest string) {
	elements := strings.SplitN(strings.TrimLeft(r.URL.EscapedPath(), "/"), "/", prefixElements+1)
	if len(elements) > prefixElements {
		elements, rest = elements[:prefixElements], elements[prefixElements]
	}
	return "/" + strings.Join(elements, "/"), "/" + rest
}

func (g Guard) pass(r *http.Request) string {
	prefix, _ := splitPreview(r)
	mac := hmac.New(sha256.New, g.TokenDigest)
	mac.Write([]byte(prefix))
	return hex.EncodeToString(mac.Sum(nil))
}

func (g Guard) hasPass(r *http.Request) bool {
	return slices.ContainsFunc(r.CookiesNamed(passCookie), func(c *http.Cookie) bool { return hmac.Equal([]byte(c.Value), []byte(g.pass(r))) })
}

// withoutToken leaves the rest of a query as it was written.
func withoutToken(query string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		key, _, _ := strings.Cut(pair, "=")
		key, _ = url.QueryUnescape(key) // a malformed key is no token's
		return key == "token"
	}), "&")
}

// Preview answers a request of a [Previews] route from the HTTP server that dial
// reaches. Nothing that lets a caller into the daemon goes on to that.
func (w *Reply) Preview(r *http.Request, dial func(context.Context) (net.Conn, error)) (failure error) {
	prefix, rest := splitPreview(r)
	query := withoutToken(r.URL.RawQuery)
	// A page can read its own address, so a browser must first trade the token in that for a pass.
	if w.guard.TokenDigest != nil && query != r.URL.RawQuery && strings.Contains(r.Header.Get("Accept"), "text/html") {
		http.SetCookie(w.out, &http.Cookie{
			Name: passCookie, Value: w.guard.pass(r), Path: prefix, HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteLaxMode,
		})
		w.Header().Set("Location", strings.TrimSuffix(prefix+rest+"?"+query, "?"))
		w.Finish(http.StatusTemporaryRedirect, nil)
		return nil
	}

	ctx, dog := NewWatchdog(r.Context(), patience)
	defer dog.Close()
	status := 0
	proxy := httputil.ReverseProxy{
		Transport: &http.Transport{
			DialContext:       func(context.Context, string, string) (net.Conn, error) { return dial(ctx) },
			DisableKeepAlives: true, DisableCompression: true, ResponseHeaderTimeout: patience, MaxResponseHeaderBytes: maxHeaderBytes,
		},
		FlushInterval: -1,
		ErrorLog:      log.New(io.Discard, "", 0),
		ErrorHandler:  func(_ http.ResponseWriter, _ *http.Request, err error) { failure = Blame(ctx, err) },
		Rewrite: func(p *httputil.ProxyRequest) {
			path, _ := url.PathUnescape(rest) // EscapedPath is always valid
			// Development servers answer only to a name that they know.
			p.Out.URL, p.Out.Host = &url.URL{Scheme: "http", Host: "localhost:" + r.PathValue("port"), Path: path, RawPath: rest, RawQuery: query}, ""
			p.SetXForwarded()
			p.Out.Header.Set("X-Forwarded-Prefix", prefix)
			dropCredentials(p.Out.Header)
			if p.Out.Body != nil {
				p.Out.Body = io.NopCloser(dog.untilEnd(w.Upload(r, r.Body)))
			} else {
				dog.retire()
			}
		},
		ModifyResponse: func(answer *http.Response) error {
			// net/http reads such a status, and panics when it is to send one.
			if status = answer.StatusCode; status < http.StatusContinue {
				return fmt.Errorf("the status %03d is none of HTTP's", status)
			}
			answer.Header.Del("Service-Worker-Allowed") // which would widen a worker's scope to the API
			if w.guard.TokenDigest == nil {
				// With no token, only its origin keeps a page from the API. This takes that away.
				answer.Header.Add("Content-Security-Policy", "sandbox allow-scripts allow-forms allow-modals allow-downloads")
			}
			return nil
		},
	}
	proxy.ServeHTTP(w.out, r.WithContext(ctx))
	if failure == nil {
		w.begin(status)
		return nil
	}
	return gatewayError(failure)
}

func dropCredentials(h http.Header) {
	h.Del("Authorization")
	if referer, query, ok := strings.Cut(h.Get("Referer"), "?"); ok {
		h.Set("Referer", strings.TrimSuffix(referer+"?"+withoutToken(query), "?"))
	}
	cookies := slices.DeleteFunc(strings.Split(strings.Join(h.Values("Cookie"), ";"), ";"), func(pair string) bool {
		return pair == "" || strings.HasPrefix(strings.TrimSpace(pair), passCookie+"=")
	})
	if h.Del("Cookie"); len(cookies) > 0 {
		h.Set("Cookie", strings.TrimSpace(strings.Join(cookies, ";")))
	}
}

func gatewayError(err error) error {
	switch {
	case StatusOf(err) != http.StatusInternalServerError:
		return err
	case errors.Is(err, context.DeadlineExceeded):
		return Refuse(http.StatusGatewayTimeout, "the guest's server did not answer in time: %v", err)
	}
	return Refuse(http.StatusBadGateway, "%.300s; a server in the guest must listen on that port of 0.0.0.0, and speak HTTP", wire.Printable(err.Error()))
}
