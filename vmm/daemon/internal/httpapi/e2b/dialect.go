// Package e2b serves the interface of E2B's SDKs: its control plane, the calls that go to a sandbox's envd, the
// code interpreter, and a guest's own ports. No envd runs in a guest; its calls become calls to the agent.
package e2b

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/catalog"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/guests"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/images"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/pool"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/sandbox"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/secrets"
	"github.com/ramify-vmm/ramify/vmm/internal/syncutil"
)

const (
	// envdVersion decides which calls an SDK makes.
	envdVersion = "0.6.4"
	// defaultUser is whom commands and files belong to, if the image names nobody and has such a user.
	defaultUser = "user"
	keyHeader   = "X-Api-Key"
)

// Config is what the dialect needs.
type Config struct {
	VMs     *sandbox.Service
	Guests  guests.Service
	Pools   *pool.Service
	Catalog *catalog.Catalog
	Images  *images.Service
	Secrets *secrets.Service
	// Tasks owns the work that outlasts a request.
	Tasks *syncutil.Tasks
	// PublicPorts lets a sandbox's ports be open to whoever knows its id.
	PublicPorts bool
}

// A service is what all handlers share.
type service struct {
	Config
	activity activityTable
	replies  replyTable
}

// Dialect returns the routes. Its listener must have a token.
func Dialect(cfg Config) httpapi.Dialect {
	s := &service{Config: cfg}
	return httpapi.Dialect{
		Routes:       slices.Concat(control{s}.routes(), s.trafficRoutes()),
		Authenticate: authenticate,
		Rewrite:      s.rewrite,
		ErrorBody:    func(e api.Error) any { return errorBody{e.Status, e.Message} },
	}
}

type errorBody struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// derive returns 128 bits that only a holder of the secret can know.
func derive(secret []byte, purpose string) string {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(purpose))
	return hex.EncodeToString(mac.Sum(nil)[:16])
}

func equal(given, secret string) bool { return hmac.Equal([]byte(given), []byte(secret)) }

// apiKey is the listener's token in the form that older SDKs insist on.
func apiKey(g httpapi.Guard) string { return "e2b_" + derive(g.TokenDigest, "E2B_API_KEY") }

func isKey(g httpapi.Guard, given string) bool { return equal(given, apiKey(g)) || g.Accepts(given) }

func authenticate(w *httpapi.Reply, r *http.Request) error {
	if isKey(w.Guard(), strings.TrimSpace(r.Header.Get(keyHeader))) {
		return nil
	}
	return errUnauthorized("the key is missing or wrong; set E2B_API_KEY to the one that `ramify serve --e2b` printed, or to the daemon's token")
}

func errUnauthorized(message string) error {
	return httpapi.Errorf(http.StatusUnauthorized, api.CodeUnauthorized, "%s", message)
}

// Variables returns the lines with which a shell points the SDKs at a listener.
func Variables(listener string, g httpapi.Guard) string {
	u, _ := url.Parse(listener) // the daemon has made it
	if addr, err := netip.ParseAddr(u.Hostname()); err == nil && addr.IsUnspecified() {
		u.Host = net.JoinHostPort("localhost", u.Port())
	}
	return fmt.Sprintf("export E2B_API_URL=%[1]s\nexport E2B_SANDBOX_URL=%[1]s\nexport E2B_DOMAIN=localhost\nexport E2B_API_KEY=%s\n", u, apiKey(g))
}

// domainOf returns the name below which a caller finds the sandboxes' ports. No name lies below an address.
func domainOf(r *http.Request) string {
	addr, err := netip.ParseAddr(httpapi.Hostname(r))
	if err != nil {
		return r.Host
	} else if !addr.IsLoopback() {
		return ""
	}
	return strings.TrimSuffix("localhost:"+(&url.URL{Host: r.Host}).Port(), ":")
}
