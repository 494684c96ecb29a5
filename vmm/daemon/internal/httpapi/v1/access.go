package v1

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/ramify-vmm/ramify/vmm/api"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
)

const (
	maxAccessSecs   = 3600
	maxAccessTokens = 16384
)

// accessTokens are those that let their holders work in one guest. They end with the daemon.
type accessTokens struct {
	mu       sync.Mutex
	byDigest map[string]accessToken // guarded by mu
}

type accessToken struct {
	vm      string
	expires time.Time
}

func (h guestHandlers) allowAccess(w *httpapi.Reply, r *http.Request, req api.AccessRequest) error {
	vm, err := h.VMs.Get(r.PathValue("id"))
	digest, badDigest := hex.DecodeString(req.TokenSHA256)
	switch {
	case err != nil:
		return err
	case badDigest != nil || len(digest) != sha256.Size:
		return errs.Invalid("token_sha256 must be 64 hexadecimal digits")
	case req.TTLSecs <= 0 || req.TTLSecs > maxAccessSecs:
		return errs.Invalid("ttl_secs must be above 0, and at most %d", maxAccessSecs)
	}
	return w.NoContent(h.access.add(string(digest), accessToken{vm.ID, time.Now().Add(time.Duration(req.TTLSecs * float64(time.Second)))}))
}

func (a *accessTokens) add(digest string, token accessToken) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.byDigest, func(_ string, t accessToken) bool { return time.Now().After(t.expires) })
	if old, taken := a.byDigest[digest]; taken && old.vm != token.vm {
		return errs.Conflict("that token is another VM's; make a new one")
	} else if len(a.byDigest) >= maxAccessTokens {
		return errs.Unavailable("%d tokens are in use; wait for some to expire", maxAccessTokens)
	}
	a.byDigest[digest] = token
	return nil
}

// admits takes only the VM's whole id, since a name may come to be another's.
func (a *accessTokens) admits(_ httpapi.Guard, r *http.Request) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	token, known := a.byDigest[string(httpapi.Digest(httpapi.BearerToken(r)))]
	return known && token.vm == r.PathValue("id") && time.Now().Before(token.expires)
}

// inGuest returns a route that also takes the access token of its VM.
func (a *accessTokens) inGuest(pattern string, h httpapi.Handler, traits ...httpapi.Traits) httpapi.Route {
	route := httpapi.On(pattern, h, traits...)
	route.Admits = a.admits
	return route
}
