package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/ramify-vmm/ramify/guest/wire"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/errs"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/httpapi/connect"
	"github.com/ramify-vmm/ramify/vmm/daemon/internal/sandbox"
)

const (
	envdPort, interpreterPort = 49983, 49999

	idHeader      = "E2b-Sandbox-Id"
	portHeader    = "E2b-Sandbox-Port"
	accessHeader  = "X-Access-Token"
	trafficHeader = "E2b-Traffic-Access-Token"

	// These begin the paths that [service.rewrite] gives to the requests for a sandbox.
	envdPath, interpreterPath, portPath = "/traffic/{id}/envd", "/traffic/{id}/interpreter", "/traffic/{id}/port"
)

var hostOfPort = regexp.MustCompile(`^([0-9]{1,5})-([0-9a-z]{20,})\.`)

// A target is the port of a sandbox that a request is for.
type target struct {
	id   string
	port int // zero if it is malformed
	// url is as the request had it, and ownOrigin says that its Host names the target.
	url       url.URL
	ownOrigin bool
}

type targetKey struct{}

// targetOf has no id for a request that names one of the rewritten paths itself.
func targetOf(r *http.Request) target {
	t, _ := r.Context().Value(targetKey{}).(target)
	return t
}

// rewrite gives a request for a sandbox a path that no route of the control plane has. So a guest's
// page cannot reach that from its own origin, and the log holds only the VM's part of the id.
func (s *service) rewrite(_ httpapi.Guard, r *http.Request) *http.Request {
	t, port := target{id: r.Header.Get(idHeader), url: *r.URL}, r.Header.Get(portHeader)
	if host := hostOfPort.FindStringSubmatch(httpapi.Hostname(r)); host != nil {
		t.id, port, t.ownOrigin = host[2], host[1], true
	} else if t.id == "" && r.URL.Path == "/files" {
		t.id, port = s.signer(r), ""
	} else if t.id == "" {
		return r
	}
	if number, err := strconv.ParseUint(cmp.Or(port, strconv.Itoa(envdPort)), 10, 16); err == nil {
		t.port = int(number)
	}
	path := map[int]string{envdPort: envdPath + r.URL.Path, interpreterPort: interpreterPath + r.URL.Path}[t.port]
	r = r.WithContext(context.WithValue(r.Context(), targetKey{}, t))
	vm := strings.Map(func(r rune) rune { return max(r, '0') }, fmt.Sprintf("%-*.*s", vmIDLength, vmIDLength, t.id))
	r.URL = &url.URL{Path: strings.Replace(cmp.Or(path, portPath), "{id}", vm, 1), RawQuery: r.URL.RawQuery}
	return r
}

// A call is a request for a running sandbox, which has been let in.
type call struct {
	*service
	w *httpapi.Reply
	r *http.Request
	box
}

// traffic returns a route for requests to a sandbox, which admit checks in the place of the key.
func (s *service) traffic(pattern string, admit, handle func(call) error, traits ...httpapi.Traits) httpapi.Route {
	return httpapi.On(pattern, func(w *httpapi.Reply, r *http.Request) error {
		t := targetOf(r)
		b, err := s.find(t.id)
		c := call{s, w, r, b}
		if err != nil && t.id == "" {
			return errUnauthorized("the request names no sandbox, and has no valid signature")
		} else if err != nil {
			return c.errGone()
		} else if err := admit(c); err != nil {
			return err
		}
		// One whose deadline has passed is being paused.
		if b.AutoResume && (!b.vm.Running() || b.vm.Expired()) {
			err = s.resume(r.Context(), b, max(b.Timeout, defaultTimeout))
		} else if !b.vm.Running() {
			return c.errGone()
		}
		if err == nil {
			err = handle(c)
		}
		if isGone(err) {
			return c.errGone()
		}
		return err
	}, append(traits, httpapi.Public)...)
}

// isGone reports whether a call has failed since its VM does not run.
func isGone(err error) bool {
	return errors.Is(err, errs.ErrNotFound) || errors.Is(err, errs.ErrConflict)
}

// errAtEdge is in the form of E2B's proxy. The SDKs look for certain words in the message.
func (c call) errAtEdge(status int, message string) error {
	t := targetOf(c.r)
	return httpapi.WithBody(status, message, map[string]any{"sandboxId": fmt.Sprintf("%.64s", t.id), "port": t.port, "code": status, "message": message})
}

func (c call) errGone() error { return c.errAtEdge(http.StatusBadGateway, "The sandbox was not found") }

func (c call) hasAccessToken() error {
	if !equal(c.r.Header.Get(accessHeader), c.accessToken()) {
		return errUnauthorized("the sandbox's access token is missing or wrong")
	}
	return nil
}

func (c call) hasTrafficToken() error {
	if c.needsTrafficToken(c.box) && !equal(c.r.Header.Get(trafficHeader), c.trafficToken()) {
		return c.errAtEdge(http.StatusForbidden, "The sandbox's ports need its traffic access token, in the header "+trafficHeader)
	}
	return nil
}

// health wakes no sandbox, so that a caller can learn whether one is paused.
func (s *service) health(w *httpapi.Reply, r *http.Request) error {
	b, err := s.find(targetOf(r).id)
	if err != nil || s.VMs.WithGuest(r.Context(), b.vm.ID, sandbox.Observe, func(context.Context, sandbox.Guest) error { return nil }) != nil {
		return call{r: r}.errGone()
	}
	return w.NoContent(nil)
}

func (s *service) trafficRoutes() []httpapi.Route {
	return slices.Concat(s.processRoutes(), s.filesystemRoutes(), s.interpreterRoutes(), []httpapi.Route{
		httpapi.On("GET "+envdPath+"/health", s.health, httpapi.Public),
		s.traffic("GET "+envdPath+"/files", call.hasSignatureOrToken, download, httpapi.Stream),
		s.traffic("POST "+envdPath+"/files", call.hasSignatureOrToken, upload, httpapi.Stream),
		s.traffic("ANY "+envdPath+"/{rest...}", call.hasAccessToken, func(call) error {
			return connect.UnaryError(connect.Errorf(connect.Unimplemented, "ramify does not serve this call of envd"))
		}),
		s.traffic("ANY "+portPath, call.hasTrafficToken, proxy, httpapi.Stream),
	})
}

// ask makes a short call to the guest's agent.
func (c call) ask(do func(context.Context, wire.Client) error) error {
	return c.Guests.Ask(c.r.Context(), c.vm.ID, do)
}
