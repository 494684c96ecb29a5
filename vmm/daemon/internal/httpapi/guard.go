package httpapi

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"github.com/ramify-vmm/ramify/vmm/api"
)

// A Guard says whom a listener lets in. The zero value, which suits a socket
// that only its owner can open, lets in all but a foreign web page.
type Guard struct {
	// TokenDigest, if set, is the [Digest] of the token that callers must give.
	TokenDigest []byte
	// Reread, if set, returns the TokenDigest for each request.
	Reread func() []byte `json:"-"`
	// Loopback asks, in the place of a token, that callers name this machine as
	// their Host. A page whose name was rebound to a loopback address cannot.
	Loopback bool
	// Subdomains says that the listener serves plain HTTP on loopback alone, where
	// each preview can have a name of its own below localhost.
	Subdomains bool
}

// Digest returns what a guard keeps of a token.
func Digest(token string) []byte {
	sum := sha256.Sum256([]byte(token))
	return sum[:]
}

func (g Guard) check(w *Reply, r *http.Request, route Route, dialect *Dialect) error {
	switch {
	case !route.has(Public) && route.Admits != nil && route.Admits(g, r):
		w.byRouteCredential = true
		return nil
	case route.has(Public), route.has(TokenInQuery) && g.AcceptsQuery(r):
		return nil
	case g.TokenDigest != nil:
		return dialect.Authenticate(w, r)
	case g.Loopback && !isLoopback(Hostname(r)):
		return Errorf(http.StatusForbidden, api.CodeForbidden, "with no token, the Host header must be localhost or a loopback address")
	case IsForeign(r):
		return Errorf(http.StatusForbidden, api.CodeForbidden, "with no token, a request from a web page of another Origin is refused")
	}
	return nil
}

// ByRouteCredential reports whether [Route.Admits] has let the request in.
func (w *Reply) ByRouteCredential() bool { return w.byRouteCredential }

// OnOwnersSocket reports whether the request came through a listener that needs no guard, and so not over TCP.
func (w *Reply) OnOwnersSocket() bool { return w.guard.TokenDigest == nil && !w.guard.Loopback }

// Accepts says whether token is the listener's. It is false on a listener that has none.
func (g Guard) Accepts(token string) bool {
	return subtle.ConstantTimeCompare(Digest(token), g.TokenDigest) == 1
}

// AcceptsQuery is [Guard.Accepts] for ?token=. A token in base64 may be pasted into a URL,
// where its "+" reads as a space. No token holds a space.
func (g Guard) AcceptsQuery(r *http.Request) bool {
	return g.Accepts(strings.ReplaceAll(r.URL.Query().Get("token"), " ", "+"))
}

// BearerToken returns the token in the Authorization header, or "".
func BearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}

// Bearer is a [Dialect.Authenticate] for the [BearerToken].
func Bearer(w *Reply, r *http.Request) error {
	if token := BearerToken(r); token != "" && w.guard.Accepts(token) {
		return nil
	}
	w.Header().Set("WWW-Authenticate", `Bearer realm="ramify"`)
	return Errorf(http.StatusUnauthorized, api.CodeUnauthorized, "the token is missing or wrong; send the header Authorization: Bearer TOKEN")
}

// Hostname returns a request's Host in lower case, without its port.
func Hostname(r *http.Request) string { return strings.ToLower((&url.URL{Host: r.Host}).Hostname()) }

func isLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && addr.IsLoopback()
}

// IsForeign says whether a browser sent the request for another origin's page.
func IsForeign(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site == "cross-site" || site == "same-site" {
		return true
	}
	origin := r.Header.Get("Origin")
	u, err := url.Parse(origin)
	return origin != "" && (err != nil || u.Host == "" || !strings.EqualFold(u.Host, r.Host))
}
